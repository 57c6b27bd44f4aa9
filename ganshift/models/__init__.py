"""The networks, how they learn, and how they are stored and applied."""
