"""What each column, and each row, of a frame is."""
