"""The release cycle: which waiting pods may go now, and why the others may not."""
