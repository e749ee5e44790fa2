"""What a pod asks for: its resources, and its demand in any style."""
