"""Generated programs, and the properties that compare them with CPython."""
