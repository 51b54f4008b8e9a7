"""Correlation with general and separable filters."""
