"""The Train tab: patches, settings, a button for each method, and the saved models."""
