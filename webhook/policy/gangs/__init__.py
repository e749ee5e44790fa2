"""Gangs: pods that are released together. Their counts are running totals, as a cap's use is."""
