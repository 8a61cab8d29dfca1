"""The kernels that the study searches."""
