"""Choosing regions and pixels by a mask."""
