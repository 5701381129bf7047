"""The passes of `optimize` that simplify, one to a file, and the rewriter that runs them all."""
