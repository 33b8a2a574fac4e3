"""Derivatives and replay of whole Python functions."""
