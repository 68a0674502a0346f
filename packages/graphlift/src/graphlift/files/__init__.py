"""The directory that segments and compiled code are kept in."""
