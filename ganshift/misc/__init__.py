"""Errors, safe file writes, the console and small helpers. They import nothing else of ganshift."""
