"""Providers turn regions of a graph into something that runs."""
