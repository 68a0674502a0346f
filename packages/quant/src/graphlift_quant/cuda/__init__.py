"""The ops as fused cuDNN graphs."""
