"""A table in a warehouse that holds the current run's assignments."""
