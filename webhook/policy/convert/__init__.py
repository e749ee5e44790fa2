"""Choose an offer for a share, and write it for the mode in force."""
