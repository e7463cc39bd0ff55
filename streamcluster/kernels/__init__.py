"""Compiled loops: one chunk, one thread, no GIL."""
