"""What turns results into the manual's tables."""
