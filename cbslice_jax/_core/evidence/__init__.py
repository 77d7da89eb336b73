"""Whether a slice is more than chance."""
