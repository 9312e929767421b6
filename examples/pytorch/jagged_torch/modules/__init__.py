"""FBGEMM's classes."""
