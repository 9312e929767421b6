"""The cases that move or reduce bags, with no tables."""
