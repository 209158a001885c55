"""Numbers for people to read, in whatever units their env has."""


def figure(value: float) -> str:
    """Four digits, or the whole part if that has more."""
    return f"{value:,.0f}" if 9999 < abs(value) < 1e9 else f"{value:,.4g}"
