"""Launches that reach the driver without Triton's launcher: CUDA C++, Inductor, and the nodes of CUDA graphs."""
