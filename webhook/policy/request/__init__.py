"""Reads what a pod asks for: its resources, its nodes, and its GPUs in any style."""
