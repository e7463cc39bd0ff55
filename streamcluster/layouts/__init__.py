"""The way back: results for each row, in the shape of the input."""
