"""Data sets with planted failures, and the frozen encoders that turn them into features."""
