"""Connectome mathematics in NumPy."""
