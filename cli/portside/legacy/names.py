"""Gives imported sandboxes valid, distinct names. The same sources and store always give the same ones."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping

_MAX_LENGTH = 63


def assign(wanted: Mapping[str, str], taken: Iterable[str]) -> dict[str, str]:
    """Return a name for each sandbox id. Valid names go first, so that a corrected name displaces none of them."""
    used, names = set(taken), {}
    for sandbox_id, name in wanted.items():
        if name == _sanitize(name) and name not in used:
            used.add(name)
            names[sandbox_id] = name
    for sandbox_id, name in wanted.items():
        if sandbox_id not in names:
            base = _sanitize(name)
            suffixes = itertools.chain(("", f"-{sandbox_id[:4]}"), (f"-{sandbox_id}-{n}" for n in itertools.count(1)))
            choices = (base[: _MAX_LENGTH - len(suffix)] + suffix for suffix in suffixes)
            names[sandbox_id] = next(choice for choice in choices if choice not in used)
            used.add(names[sandbox_id])
    return names


def _sanitize(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name.strip()).encode("ascii", "ignore").decode().lower()
    return re.sub(r"[^a-z0-9-]+", "-", plain).lstrip("-")[:_MAX_LENGTH] or "imported"
