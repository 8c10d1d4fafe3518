"""The appearance model as it runs: how far each patch lies from the patches of good parts."""
