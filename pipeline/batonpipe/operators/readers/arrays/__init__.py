"""Arrays in NumPy's .npy format."""
