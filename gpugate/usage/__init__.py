"""`gpugate usage`: GPU-hours, waits and idle pods, read from Prometheus."""
