"""What runs once for each segment: tracing it, choosing where it ends, and writing its code."""
