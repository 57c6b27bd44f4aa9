"""Small modules that the others share. None builds a network."""
