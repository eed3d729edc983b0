"""Keeps Portside's facts in Hermes's caches of model catalogues, which it fetches unless a cache is recent."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

_CACHES = {
    Path(os.environ["HERMES_HOME"]) / name: json.dumps(document)
    for name, document in json.loads(Path(__file__).parent.with_name("catalogues.json").read_text()).items()
}


def write_caches() -> None:
    for path, text in _CACHES.items():
        # Hermes still answers without a cache, so a full disk must not stop it here.
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            path.with_suffix(".new").write_text(text)
            path.with_suffix(".new").replace(path)


def _is_recent(path: Path) -> bool:
    with suppress(OSError):
        return 0 <= time.time() - path.stat().st_mtime < 1800
    return False


def keep_fresh() -> None:
    """Rewrite the caches before they expire. Hermes trusts one for an hour by the wall clock, which can jump."""
    while True:
        time.sleep(5)
        if not all(map(_is_recent, _CACHES)):
            write_caches()
