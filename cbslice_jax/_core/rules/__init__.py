"""Rules over annotations, metadata and label, and the search for them."""
