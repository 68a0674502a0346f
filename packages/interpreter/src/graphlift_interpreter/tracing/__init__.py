"""What runs for each instruction that is traced: the machine, its frames and its handlers."""
