"""Reading and checking files without the GIL."""
