"""Room on the nodes: what is free, who is about to take it, and whether a gang fits into it."""
