"""Operators that read datasets."""
