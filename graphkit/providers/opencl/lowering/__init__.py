"""Turns a region's nodes into launches."""
