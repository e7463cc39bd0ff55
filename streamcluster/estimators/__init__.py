"""The scikit-learn face: parameters, fitted attributes, save and load."""
