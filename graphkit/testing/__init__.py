"""Tools for testing code that reads, changes or runs models."""
