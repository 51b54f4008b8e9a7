"""What all kernels share: the compiler and its cache, vectors, job tables and launches."""
