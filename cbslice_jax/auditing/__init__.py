"""The host side of an audit: value checks, the stand-in head, causes and confirmation.

Everything here is NumPy, because each eager JAX operation would cost a compilation.
"""
