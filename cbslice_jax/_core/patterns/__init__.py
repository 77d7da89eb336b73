"""The default step 2: slices from failing rules, and from communities of the other errors."""
