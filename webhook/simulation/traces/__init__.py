"""Where a trace comes from: a CSV file, the leader's log, or the pods of a snapshot."""
