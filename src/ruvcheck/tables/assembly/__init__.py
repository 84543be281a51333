"""From frames to a study."""
