"""Builds random models, for the hypothesis strategies and for `check_rewrite`."""
