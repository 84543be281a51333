"""Phoenix NLME: its tables."""
