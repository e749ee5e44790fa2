"""Which of the nodes that fit a pod is best: the formulas of Volcano's plugins."""
