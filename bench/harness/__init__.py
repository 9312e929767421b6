"""What times a case, whatever its subject."""
