"""Turns columns of metadata into yes-or-no facts that rules can use."""
