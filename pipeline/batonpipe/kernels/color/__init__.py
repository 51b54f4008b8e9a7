"""Colour matrices, look-up tables and histogram equalisation."""
