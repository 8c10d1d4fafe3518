"""Making models: train() from labelled defects, teach() from good parts."""
