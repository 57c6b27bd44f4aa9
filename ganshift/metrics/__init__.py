"""Features, distances between sets of them, and the scores of a translator."""
