"""What Python does with variables: attributes, calls, identity, folding and loading."""
