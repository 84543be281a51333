"""Checks of how far to trust the findings."""
