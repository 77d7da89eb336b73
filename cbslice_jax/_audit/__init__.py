"""`audit`, `compare` and `repair`: check the input, call the core, and name what comes back."""
