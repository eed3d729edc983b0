"""Name look-ups, and the refusal of names that lead to a private address."""

import asyncio
import contextlib
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from portside.egress.hosts import filter_public, is_local_name, parse_ip

# Blocks, and gives a name's addresses or raises OSError.
ResolveFunc = Callable[[str], Sequence[str]]

_MAX_THREADS = 64
_MAX_CACHED = 1024
_CACHE_SECONDS = 60.0


class PrivateAddressError(Exception):
    """The host is not on the public internet, and its rule does not expect that."""


def system_resolve(host: str) -> list[str]:
    return list(dict.fromkeys(str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)))


@dataclass(frozen=True)
class _DnsEntry:
    addresses: Sequence[str]
    cached_at: float


class Resolver:
    def __init__(self, resolve: ResolveFunc, timeout: float) -> None:
        self._resolve = resolve
        self._timeout = timeout
        self._running: dict[str, asyncio.Future[Sequence[str]]] = {}
        self._cache: dict[str, _DnsEntry] = {}
        # Once a public name has resolved, a slow answer is worth waiting for.
        self._has_dns = False

    async def resolve(self, host: str, *, private: bool) -> Sequence[str]:
        """The addresses to dial. Dial these and never the name, which may resolve differently a second time."""
        found = [host] if parse_ip(host) else await asyncio.shield(self._start_lookup(host, urgent=private))
        if not found:
            raise socket.gaierror(socket.EAI_NONAME, "The name was not found")
        return found if private else _require_public(host, found)

    async def check_public(self, host: str, *, unlisted: bool) -> None:
        """Check a name that a company proxy will resolve. This host may have no DNS, so no answer is no objection.

        An `unlisted` name is the agent's own choice, so it gets less benefit of the doubt.
        """
        if parse_ip(host):
            _require_public(host, [host])
            return
        if unlisted and is_local_name(host):
            raise PrivateAddressError
        verdict = self._cache.get(host)
        if verdict is None or time.monotonic() - verdict.cached_at > _CACHE_SECONDS:
            if unlisted and self._is_full(host):
                # Otherwise a flood of look-ups that hang would switch this check off.
                raise TimeoutError
            lookup = self._start_lookup(host, urgent=False)
            # A name that had no answer last time is asked for again, but holds nothing up.
            if verdict is None or verdict.addresses:
                await asyncio.wait([lookup], timeout=self._timeout * (10 if unlisted and self._has_dns else 1))
            known = verdict.addresses if verdict else ()
            verdict = self._store(host, lookup.result() if lookup.done() else known)
        _require_public(host, verdict.addresses)

    def _is_full(self, host: str) -> bool:
        return host not in self._running and len(self._running) >= _MAX_THREADS

    def _start_lookup(self, host: str, *, urgent: bool) -> asyncio.Future[Sequence[str]]:
        """Each look-up gets a daemon thread: in a pool, those that hang would hold up the rest, and our exit."""
        if host in self._running:
            return self._running[host]
        loop = asyncio.get_running_loop()
        lookup: asyncio.Future[Sequence[str]] = loop.create_future()
        if self._is_full(host) and not urgent:
            lookup.set_result(())
            return lookup

        def finish(found: Sequence[str]) -> None:
            del self._running[host]
            self._has_dns |= any(filter_public(host, [each]) for each in found)
            self._store(host, found)
            lookup.set_result(found)

        def ask() -> None:
            try:
                found = self._resolve(host)
            except (OSError, UnicodeError):
                found = ()
            with contextlib.suppress(RuntimeError):  # The proxy has closed meanwhile.
                loop.call_soon_threadsafe(finish, found)

        threading.Thread(target=ask, name="egress-lookup", daemon=True).start()
        self._running[host] = lookup
        return lookup

    def _store(self, host: str, addresses: Sequence[str]) -> _DnsEntry:
        self._cache.pop(host, None)
        if len(self._cache) >= _MAX_CACHED:
            del self._cache[next(iter(self._cache))]
        verdict = self._cache[host] = _DnsEntry(addresses, time.monotonic())
        return verdict


def _require_public(host: str, found: Sequence[str]) -> list[str]:
    if (addresses := filter_public(host, found)) is None:
        raise PrivateAddressError
    return addresses
