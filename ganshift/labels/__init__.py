"""Groups and their values, directions, and the classes of masks."""
