"""Choose an offer for a share of a GPU, and write it as the cluster's scheduler takes it."""
