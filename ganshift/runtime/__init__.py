"""Launchers, process groups, devices and signals."""
