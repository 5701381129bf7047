"""Convolutions of bytes, summed exactly as integers."""
