"""Encoders, readouts, decoders and heads."""
