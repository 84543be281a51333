"""From bytes to a study."""
