"""Gaussian mixtures: a search on a sample, then EM on all rows."""
