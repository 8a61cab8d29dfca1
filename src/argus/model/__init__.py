"""Regions, signals, scopes, measurements and conflicts: frozen dataclasses, no I/O."""
