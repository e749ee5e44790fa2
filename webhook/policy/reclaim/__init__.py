"""`reclaim: evict`: which pods to evict, so that a queue gets back what it deserves."""
