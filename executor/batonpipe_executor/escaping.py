"""Keeps names that come from files as text, wherever they are shown."""


def printable(value: object, keep: str = "") -> str:
    """With an escape for each character that a terminal might act on, but those in `keep`."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in str(value))
