"""Ownership in kernels that nvcc or NVRTC compiled."""
