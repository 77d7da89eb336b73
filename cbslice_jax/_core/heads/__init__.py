"""A model's head, and how its concepts are read and intervened on."""
