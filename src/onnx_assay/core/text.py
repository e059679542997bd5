"""Text from a model, made safe to show."""


def printable(text: str) -> str:
    """Control characters spelled out, so that a model's names cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
