"""Operators that decode, resize and crop images."""
