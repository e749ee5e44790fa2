"""Dynamic Resource Allocation: its objects, its CEL selectors, and the claims that a pod names."""
