"""Lazy work on arrays, and the CPU and CUDA kernels that render it.

An operator returns a *description* of its result: a `LazyArray` with a shape, a type and what is
needed to compute it, which later operators can fuse with. To *render* descriptions is to compute
their values into memory that the engine provides, many in one call. Rendering turns a sample into
a *job*, a record of addresses, sizes and parameters, and gives the kernel a *table*: a NumPy array
of jobs, or of the constants that they refer to.

Each folder but `common` is a family. Its `*_cpu.py` files hold the numba kernels, and are imported
on first use because numba is slow to import. Its `.cu` files hold the CUDA kernels, whose structs
mirror the jobs. Its other modules hold the descriptions, which operators import.
"""
