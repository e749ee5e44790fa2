"""Reading the files that users write: manifests, snapshots and the configuration."""
