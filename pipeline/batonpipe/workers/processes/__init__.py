"""Worker processes for Python that the GIL would hold back."""
