"""The signals of each layer."""
