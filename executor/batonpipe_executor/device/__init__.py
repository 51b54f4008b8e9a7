"""The interface to an accelerator, and a pipeline's streams and memory on it."""
