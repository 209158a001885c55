"""Names from users in files that a spreadsheet may open."""

from sheeprl.text import printable


def as_text(name: str) -> str:
    """With a leading apostrophe, where it would otherwise be run as a formula."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
