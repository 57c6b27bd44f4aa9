"""Flags and settings files, how they merge, and how a run's defaults are resolved."""
