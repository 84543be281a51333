"""Pumas: its tables."""
