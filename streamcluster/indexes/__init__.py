"""Find the nearest centre of each row. Only these modules call the search kernels."""
