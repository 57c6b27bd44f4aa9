"""The networks of the recipe `photo`."""
