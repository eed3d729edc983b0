"""Words a count, a size or a list of names for a message."""

from collections.abc import Sequence


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('x') else 's'}"


def join_names(names: Sequence[str], limit: int = 3) -> str:
    """Return "a, b and c". If two or more names are past the limit, they are only counted."""
    shown = [*names[:limit], f"{len(names) - limit:,} more"] if len(names) > limit + 1 else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def format_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 1000:
            return f"{size:.{0 if unit == 'bytes' else 1}f} {'byte' if (size, unit) == (1, 'bytes') else unit}"
        size /= 1000
    return f"{size:.1f} GB"
