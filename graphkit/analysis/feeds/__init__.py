"""Makes up inputs for a model."""
