"""The tables and ids that several subjects share."""
