"""Sums, extremes and normalisation along any axes."""
