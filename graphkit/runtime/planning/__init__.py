"""Splits a program into stages, and plans each for a set of shapes."""
