"""Name look-ups, and the refusal of names that lead to a private address."""

import asyncio
import contextlib
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from portside.egress.hosts import address_in, is_local_name, public_addresses

# Blocks, and gives a name's addresses or raises OSError.
Resolve = Callable[[str], Sequence[str]]

_MOST_THREADS = 64
_MOST_VERDICTS = 1024
_VERDICT_SECONDS = 60.0


class PrivateAddress(Exception):
    """The host is not on the public internet, and its rule does not expect that."""


def system_resolve(host: str) -> list[str]:
    return list(dict.fromkeys(str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)))


@dataclass(frozen=True)
class _Verdict:
    addresses: Sequence[str]
    reached: float


class Lookup:
    def __init__(self, resolve: Resolve, patience: float) -> None:
        self._resolve = resolve
        self._patience = patience
        self._running: dict[str, asyncio.Future[Sequence[str]]] = {}
        self._verdicts: dict[str, _Verdict] = {}
        # Once a public name has resolved, a slow answer is worth waiting for.
        self._has_dns = False

    async def addresses(self, host: str, *, private: bool) -> Sequence[str]:
        """The addresses to dial. Dial these and never the name, which may resolve differently a second time."""
        found = [host] if address_in(host) else await asyncio.shield(self._begin(host, urgent=private))
        if not found:
            raise socket.gaierror(socket.EAI_NONAME, "The name was not found")
        return found if private else _require_public(host, found)

    async def screen(self, host: str, *, unlisted: bool) -> None:
        """Check a name that a company proxy will resolve. This host may have no DNS, so no answer is no objection.

        An `unlisted` name is the agent's own choice, so it gets less benefit of the doubt.
        """
        if address_in(host):
            _require_public(host, [host])
            return
        if unlisted and is_local_name(host):
            raise PrivateAddress
        verdict = self._verdicts.get(host)
        if verdict is None or time.monotonic() - verdict.reached > _VERDICT_SECONDS:
            if unlisted and self._is_full(host):
                # Otherwise a flood of look-ups that hang would switch this check off.
                raise TimeoutError
            lookup = self._begin(host, urgent=False)
            # A name that had no answer last time is asked for again, but holds nothing up.
            if verdict is None or verdict.addresses:
                await asyncio.wait([lookup], timeout=self._patience * (10 if unlisted and self._has_dns else 1))
            known = verdict.addresses if verdict else ()
            verdict = self._remember(host, lookup.result() if lookup.done() else known)
        _require_public(host, verdict.addresses)

    def _is_full(self, host: str) -> bool:
        return host not in self._running and len(self._running) >= _MOST_THREADS

    def _begin(self, host: str, *, urgent: bool) -> asyncio.Future[Sequence[str]]:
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
            self._has_dns |= any(public_addresses(host, [each]) for each in found)
            self._remember(host, found)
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

    def _remember(self, host: str, addresses: Sequence[str]) -> _Verdict:
        self._verdicts.pop(host, None)
        if len(self._verdicts) >= _MOST_VERDICTS:
            del self._verdicts[next(iter(self._verdicts))]
        verdict = self._verdicts[host] = _Verdict(addresses, time.monotonic())
        return verdict


def _require_public(host: str, found: Sequence[str]) -> list[str]:
    if (addresses := public_addresses(host, found)) is None:
        raise PrivateAddress
    return addresses
