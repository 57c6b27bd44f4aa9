"""Model files, checkpoints, the lock and downloads."""
