"""Sparse rows, in compressed sparse row (CSR) form."""
