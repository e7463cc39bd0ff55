"""A request becomes a published run."""
