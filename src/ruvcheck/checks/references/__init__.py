"""What a correct model would show."""
