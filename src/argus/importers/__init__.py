"""Readers of other profilers' files."""
