"""The mathematics, as chunk functions and merges."""
