"""From the input to rows of numbers, by the same steps for fitting and predicting."""
