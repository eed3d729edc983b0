"""For providers that read markup in every message."""

from collections.abc import Callable


def escape_to_fit(text: str, escape: Callable[[str], str], limit: int) -> str:
    """Escapes take room, in UTF-16 units. The middle gives way, so that a notice keeps its id and its next step."""
    escaped, half = escape(text), len(text) // 2
    while len(escaped.encode("utf-16-le", "surrogatepass")) // 2 > limit:
        half = half * 19 // 20
        escaped = escape(f"{text[:half]}…{text[len(text) - half :]}")
    return escaped
