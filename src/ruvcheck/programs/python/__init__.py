"""Models that are described from Python."""
