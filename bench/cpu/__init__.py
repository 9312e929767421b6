"""The CPU cases: each subject has its C++ side beside its Python."""
