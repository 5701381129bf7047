"""Looks at models without changing them."""
