"""The answer to each kind of admission review. Start at `evaluate`, then read `validate.decide`."""
