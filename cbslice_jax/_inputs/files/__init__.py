"""Readers for users' files. Nothing is ever unpickled."""
