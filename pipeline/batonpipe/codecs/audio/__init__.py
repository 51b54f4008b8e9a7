"""Recognises sound files, and decodes them with libsndfile."""
