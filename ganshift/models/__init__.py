"""A folder for each method, with its networks, losses, defaults and step. `method.py` is their interface."""
