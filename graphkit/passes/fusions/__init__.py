"""The passes of `optimize` that make one operator of several, one to a file."""
