"""Paths and URLs, fsspec's file systems, and the envelope around all that is stored."""
