"""The pass, the checkpointed loop, the memory budget and the cluster."""
