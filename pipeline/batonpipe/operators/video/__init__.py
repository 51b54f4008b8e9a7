"""Reading and decoding clips."""
