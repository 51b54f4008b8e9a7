"""Decoding sound, and the steps of a speech front end."""
