"""Records of breaks and recompiles, and the places in source code that they name."""
