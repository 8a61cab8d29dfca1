"""Renderers of a joined capture."""
