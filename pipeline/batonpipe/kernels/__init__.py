"""Deferred pixel work, and the CPU and CUDA kernels that render it."""
