"""Decision trees, grown a level at a time from counts."""
