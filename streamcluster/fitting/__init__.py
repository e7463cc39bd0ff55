"""The line from input to a saved model, which estimators and jobs both follow."""
