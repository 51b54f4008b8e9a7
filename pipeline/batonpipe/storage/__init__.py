"""Reading from disks and from fsspec URLs alike."""
