"""Workloads: where each kind keeps its pod templates, and how many of its pods start together."""
