"""Every operation and kind of input beside its fastest peer, on data that nothing was tuned on."""
