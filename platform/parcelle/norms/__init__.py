"""What is normal in a connectome, and where a person or a group departs from it."""
