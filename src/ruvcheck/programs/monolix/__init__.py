"""Monolix: its projects and results."""
