"""Episodes in, returns out."""
