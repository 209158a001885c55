"""Names from users in files that a spreadsheet may open."""


def as_text(name: str) -> str:
    """With a leading apostrophe, where it would otherwise be run as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
