"""The paper's mixture: its density, its loss, and the optax fit."""
