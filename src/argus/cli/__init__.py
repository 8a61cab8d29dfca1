"""The argus command: one file a verb."""
