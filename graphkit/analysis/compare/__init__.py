"""Compares the results of two models."""
