"""One module for each way of writing a share of a GPU. None knows of another."""
