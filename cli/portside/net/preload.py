"""Imports aiohttp in less than half of its usual time."""

import sys
import threading
from importlib import import_module

_LOCK = threading.Lock()


def preload_aiohttp() -> None:
    """Import aiohttp, but leave its two default TLS contexts without CAs.

    It would parse the system's bundle for each, which takes 0.1 s. Every call of ours brings its own context, from
    `ProxySettings`. One that did not would trust no server. aiohttp has no setting for this.
    """
    with _LOCK:
        if "aiohttp" in sys.modules:
            return
        import ssl

        importer, load_cas = threading.current_thread(), ssl.SSLContext.set_default_verify_paths

        def load_cas_in_other_threads(self: ssl.SSLContext) -> None:
            if threading.current_thread() is not importer:
                load_cas(self)

        ssl.SSLContext.set_default_verify_paths = load_cas_in_other_threads  # type: ignore[method-assign]
        try:
            import_module("aiohttp")
        finally:
            ssl.SSLContext.set_default_verify_paths = load_cas  # type: ignore[method-assign]
