"""Random noise that is the same on either device."""
