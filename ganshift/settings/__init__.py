"""Flags, settings files, presets, and how they are resolved."""
