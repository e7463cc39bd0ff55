"""Spectral embedding and clustering. Start at `fit`."""
