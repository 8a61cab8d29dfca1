"""Compares two captures against their noise."""
