"""The demo: MNIST-Sum from real digits, a CBM trained on it, and the slices of its errors."""
