"""Python source that builds a model."""
