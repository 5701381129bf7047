"""Runs several nodes as one kernel."""
