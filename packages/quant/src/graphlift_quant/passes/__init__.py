"""The fx passes behind `backend()`."""
