"""Who is the same person or a relative, and whom a model learned from."""
