"""K-means: a search on samples, then Lloyd steps on all rows. Start at `fit`."""
