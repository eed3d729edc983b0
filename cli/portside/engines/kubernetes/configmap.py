"""Edits the seed in the ConfigMap, from which a new agent pod gets its files."""

import json
from collections.abc import Mapping

from portside.errors import UsageError
from portside.spec import VIEW_DIR

MAX_BYTES = 1 << 20


def fit_to_limit(seed: str) -> str:
    """Return the seed, without its views if they do not fit. The running pod still gets those."""
    if _fits(seed) or _fits(seed := strip_view(seed)):
        return seed
    summary = f"The agent's settings take {len(seed.encode()) >> 10} KiB, and a ConfigMap holds {MAX_BYTES >> 10}."
    remedy = "Shorten its overrides, or the CA bundle that SSL_CERT_FILE names."
    raise UsageError(summary, remedy)


def add_view(seed: str, name: str, text: str) -> str:
    path, files = f"{VIEW_DIR}/{name}", json.loads(seed)["files"]
    # The view goes first, since the agent starts once the last file is written.
    return fit_to_limit(_replace_files(seed, {path: text} | files | {path: text}))


def strip_view(seed: str) -> str:
    files = json.loads(seed)["files"]
    return _replace_files(seed, {path: text for path, text in files.items() if not path.startswith(f"{VIEW_DIR}/")})


def _replace_files(seed: str, files: Mapping[str, str]) -> str:
    return json.dumps(json.loads(seed) | {"files": files})


def _fits(seed: str) -> bool:
    return len(seed.encode()) <= MAX_BYTES
