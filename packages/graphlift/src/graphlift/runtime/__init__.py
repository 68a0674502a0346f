"""What a warm call runs: calling a graph, and recovering when it fails."""
