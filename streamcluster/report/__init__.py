"""The HTML page and plots."""
