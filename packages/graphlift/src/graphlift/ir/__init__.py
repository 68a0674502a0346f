"""A graph as plain data, and passes over it."""
