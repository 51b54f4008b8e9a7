"""Lazy work on arrays, and the CPU and CUDA kernels that render it."""
