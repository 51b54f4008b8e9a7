"""Turns recordings into answers: where the time goes, and where two runs part."""
