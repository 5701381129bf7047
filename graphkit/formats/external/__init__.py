"""The files beside a model."""
