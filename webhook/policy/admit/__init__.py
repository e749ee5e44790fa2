"""The answer to each kind of admission review."""
