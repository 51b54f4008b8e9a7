"""Iterators for training loops. Each plugin imports its own framework."""
