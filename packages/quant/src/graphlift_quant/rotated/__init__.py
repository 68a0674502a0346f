"""The CPU's form of a weight matrix: equalised, rotated and rounded, so that outliers need no calibration."""
