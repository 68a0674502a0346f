"""The variables: one module for each kind of object."""
