"""Encoded images and sound: their headers, and the libraries that decode them."""
