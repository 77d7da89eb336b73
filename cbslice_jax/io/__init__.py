"""Readers for users' files, and the output folder. Nothing is ever unpickled."""
