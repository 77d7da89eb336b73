"""Step 2: the mixture, its loss, and the ways to fit it."""
