"""What bound pods hold and how long they waited, as running totals for the metrics."""
