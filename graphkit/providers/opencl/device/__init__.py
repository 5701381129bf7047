"""Finds devices and talks to their drivers."""
