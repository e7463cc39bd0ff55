"""Means, scales and principal components of rows, for `standardize`, `pca` and `PCA`."""
