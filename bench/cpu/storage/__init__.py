"""The cases that read files."""
