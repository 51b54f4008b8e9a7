"""Resampling, spectrograms and the other steps of a speech front end."""
