"""Tables, whose chunks carry Arrow records that the features turn into rows."""
