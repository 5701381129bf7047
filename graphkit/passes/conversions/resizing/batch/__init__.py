"""Follows a batch through a model, and proves that its samples stay apart."""
