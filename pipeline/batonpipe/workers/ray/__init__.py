"""Runs the CPU part of a plan on Ray's workers. `plugin.ray` is the public face of this."""
