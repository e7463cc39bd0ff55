"""Tables become numbers, by one code path for fitting and scoring."""
