"""What nodes offer, and where a pod could land."""
