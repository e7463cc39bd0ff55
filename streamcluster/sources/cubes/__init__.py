"""N-D arrays as rows: some dimensions and variables are features, the others number the rows."""
