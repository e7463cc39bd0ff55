"""K-medians and k-medoids, which outliers hardly move."""
