"""Clusters of any shape, with noise: HDBSCAN (Campello, Moulavi and Sander 2013)."""
