"""Refusals as values, and their words."""
