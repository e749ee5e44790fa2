"""Queues and their caps, what a pod is charged, and the ledger of what is in use."""
