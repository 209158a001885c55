"""Numbers and users' text, as people are to read them."""

import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def figure(value: float) -> str:
    """Four digits, or the whole part if that has more."""
    return f"{value:,.0f}" if 9999 < abs(value) < 1e9 else f"{value:,.4g}"


def printable(text: str) -> str:
    """With each character that a terminal would obey spelled out, but for tabs and line feeds."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def file_name(text: object) -> str:
    """The text as one part of a path, on any system."""
    return re.sub(r'[/\\:*?"<>|]|^\.\.$', "_", without_controls(str(text)))


def without_controls(name: str) -> str:
    """For a file's name."""
    return re.sub(r"[\t\n]", "_", _CONTROLS.sub("_", name))


def spreadsheet_text(name: str) -> str:
    """Add a leading apostrophe where a spreadsheet would otherwise run the text as a formula."""
    return "'" * name.lstrip().startswith(("=", "+", "-", "@")) + printable(name)
