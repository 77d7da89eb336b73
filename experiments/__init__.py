"""The paper's experiments and baselines. Each command runs as `python -m experiments.<name>`."""
