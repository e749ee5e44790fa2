"""Answers `nodes`, `queues`, `why` and `check` for a user who may read only one namespace.

The command sends its question as the dry run of a ConfigMap in that namespace. So the API server
checks who asks, and calls `/view`, whose patch puts the answer in the question's place. Nothing is
stored, and neither side needs a further right.
"""
