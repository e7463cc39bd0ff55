"""Agglomerative clustering. Start at `fit`."""
