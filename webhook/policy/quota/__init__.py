"""Queues, their caps, and the route from a pod to them."""
