"""Encoded images: their headers, and the libraries that decode them."""
