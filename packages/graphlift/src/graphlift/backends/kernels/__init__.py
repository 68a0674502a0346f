"""From lowered graphs to kernels that can be stored, and back to something to call."""
