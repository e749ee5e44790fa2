"""Keeps the state that policy reads equal to what the watches or a snapshot show."""
