"""All that is known of each fitting program. They never import each other."""
