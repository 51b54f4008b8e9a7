"""Keeps names that come from files as text, wherever they are shown."""


def printable(value: object) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))
