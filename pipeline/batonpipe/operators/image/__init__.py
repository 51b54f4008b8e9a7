"""Operators that decode images, and change their geometry and colours."""
