"""Typed, frozen settings: defaults, then YAML, then key=value."""
