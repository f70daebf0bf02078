"""Readers, the corpus and its quality."""
