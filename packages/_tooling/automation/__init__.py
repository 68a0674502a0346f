"""What noxfile.py's sessions are made of. No distribution ships it."""
