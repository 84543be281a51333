"""Runs of the same data on the same strata, and which findings each later run cured."""
