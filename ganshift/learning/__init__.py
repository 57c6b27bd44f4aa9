"""Recipes, loss terms, optimisers, schedules and augmentation."""
