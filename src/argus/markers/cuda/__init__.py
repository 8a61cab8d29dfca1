"""Markers in CUDA C++."""
