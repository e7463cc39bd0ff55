"""Anything a user has becomes row chunks."""
