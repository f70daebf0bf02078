"""The models that the two papers compare with, written small from their descriptions. See docs/comparison.md."""
