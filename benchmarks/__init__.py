"""Speed against PyTorch and scikit-learn: python -m benchmarks"""
