"""What a warm call runs: points, segments and the trampoline."""
