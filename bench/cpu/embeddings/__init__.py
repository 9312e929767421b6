"""The cases that look up or train tables on one rank."""
