"""The `retrodict` command."""

from .commands import main

__all__ = ["main"]
