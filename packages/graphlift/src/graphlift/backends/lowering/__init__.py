"""From a piece to functional graphs of ATen's operators: one forward, and one for each stage backward."""
