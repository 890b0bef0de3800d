"""Figures as pages print them."""

from datetime import datetime

from markupsafe import Markup

NONE = "–"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NONE
    if seconds < 0.9995:
        return f"{max(round(seconds * 1000), 1)} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def size(count: float | None) -> str:
    if count is None:
        return NONE
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def money(amount: float | None, currency: str) -> str:
    if amount is None:
        return NONE
    if 0 < amount < 0.0001:
        return f"< 0.0001 {currency}"
    return f"{amount:,.{4 if 0 < amount < 0.1 else 2}f} {currency}"


def moment(when: datetime | None) -> str:
    """In UTC, which the script turns into the reader's own time."""
    if when is None:
        return NONE
    return Markup('<time datetime="{}">{}</time>').format(when.isoformat(), f"{when:%Y-%m-%d %H:%M} UTC")
