"""Follows a resolution or a length through a model."""
