"""Atlases: their regions, where those lie in the brain, and whether a corpus's scans agree with that."""
