"""Users' arrays, frames and files, checked once into rows and a vocabulary."""
