"""The passes of `optimize`, one to a file, and the rewriter that runs them."""
