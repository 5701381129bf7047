"""Compares the structure of two models."""
