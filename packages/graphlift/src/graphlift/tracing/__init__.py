"""What runs while tensor code is traced: the tensor variable, and the recorder of operations."""
