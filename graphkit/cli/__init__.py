"""The `graphkit` command."""

from graphkit.cli.application import main

__all__ = ["main"]
