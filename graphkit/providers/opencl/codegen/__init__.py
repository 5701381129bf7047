"""Describes kernels and writes their source."""
