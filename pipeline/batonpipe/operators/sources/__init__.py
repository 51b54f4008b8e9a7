"""Operators that call the user's own Python."""
