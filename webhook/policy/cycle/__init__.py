"""The ledger, the line of waiting pods, and the rounds that release them."""
