"""Gives each call that carries a login's decoy a fresh access token, and keeps the logins lent to the proxy."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from portside.domain.logins import LoginEnded, Tokens
from portside.egress.enforcer import PolicyEnforcer, ProxiedCall, ProxyRefusal
from portside.egress.policy import ProxyLogin, ProxyRefreshToken
from portside.egress.refresh_tokens import RefreshTokenKeeper
from portside.errors import Failure, RateLimited
from portside.files import to_failure
from portside.logins import refresh
from portside.logins.file import LoginFile, list_files
from portside.net.proxy_settings import ProxySettings, is_loopback

# After a refresh that failed, the next waits this long, or as long as the service asks, up to the maximum.
_RETRY_SECONDS = 5
_MAX_RETRY_SECONDS = 900
# After a 401 for a token that was just refreshed, no 401 leads to a refresh for this long.
_REJECTED_SECONDS = 300


class LoginRefusal(ProxyRefusal):
    """The proxy has no access token to send. The body has the form of a provider's error, which the agents show."""

    reason = "the login has no usable token"

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.body = json.dumps({"error": {"message": f"Portside: {message}"}}).encode()
        self.content_type = "application/json"


class LoginKeeper:
    """`folder` holds the logins' files. `loopback` is a name to dial in place of localhost."""

    def __init__(self, enforcer: PolicyEnforcer, folder: Path, loopback: str) -> None:
        self._enforcer, self._folder, self._loopback = enforcer, folder, loopback
        # Calls wait here and not in threads, which the proxy also needs for looking up names.
        self._turn = asyncio.Lock()
        self._failures: dict[str, tuple[float, Failure]] = {}
        self._rejected_until: dict[str, float] = {}
        self.refresh_tokens = RefreshTokenKeeper(folder)

    async def get_tokens(self, call: ProxiedCall, login: ProxyLogin, rejected: int | None = None) -> Tokens:
        """Return tokens that are saved and usable, or raise LoginRefusal."""
        saved = LoginFile(self._folder, login.id).read()
        if saved and not (refresh.is_due(saved.tokens, rejected) or saved.tokens.ended):
            return saved.tokens
        try:
            async with self._turn:
                return await asyncio.to_thread(self.refresh, login, rejected)
        except LoginEnded as ended:
            self._enforcer.record_reply(call, 401)
            line = f"{ended.summary} The sandbox's owner can run: {login.renew_command}"
            self._enforcer.events.log(line)
            raise LoginRefusal(401, line) from None
        except Failure as failure:
            raise LoginRefusal(503, failure.summary) from None

    def refresh(self, login: ProxyLogin, rejected: int | None) -> Tokens:
        """Refresh the login if that is due, and return usable tokens. It blocks, and any thread may call it."""
        file = LoginFile(self._folder, login.id)
        retry_at, failure = self._failures.get(login.id, (0, None))
        if time.monotonic() >= retry_at:
            failure = self._try_refresh(file, login, rejected)
        saved = file.read()
        if saved is None or saved.tokens.ended:
            raise LoginEnded(login.service)
        if failure and not refresh.is_usable(saved.tokens, rejected):
            raise failure.reword()
        return saved.tokens

    def _try_refresh(self, file: LoginFile, login: ProxyLogin, rejected: int | None) -> Failure | None:
        try:
            refresh.refresh(file, login.service, self._get_settings(), rejected, lambda: bool(self.find(login.id)))
        except LoginEnded:
            pass
        except (Failure, OSError) as error:
            failure = to_failure(error)
            pause = min(failure.retry_after, _MAX_RETRY_SECONDS) if isinstance(failure, RateLimited) else _RETRY_SECONDS
            self._failures[login.id] = time.monotonic() + pause, failure
            self._enforcer.events.log(failure.text)
            return failure
        return None

    def _get_settings(self) -> ProxySettings:
        settings = self._enforcer.policy.proxy_settings
        parts = urlsplit(settings.proxy)
        if not (self._loopback and is_loopback(parts.hostname or "")):
            return settings
        user, at, _ = parts.netloc.rpartition("@")
        port = f":{parts.port}" if parts.port else ""
        return replace(settings, proxy=f"{parts.scheme}://{user}{at}{self._loopback}{port}")

    def may_retry(self, login: ProxyLogin) -> bool:
        """Return True if a 401 should lead to a refresh."""
        return time.monotonic() >= self._rejected_until.get(login.id, 0)

    def record_rejection(self, login: ProxyLogin) -> None:
        """Record a 401 that a refresh did not cure."""
        self._rejected_until[login.id] = time.monotonic() + _REJECTED_SECONDS

    def find(self, login_id: str) -> ProxyLogin | None:
        return next((login for login in self._enforcer.policy.logins if login.id == login_id), None)

    def adopt(self, login: ProxyLogin | ProxyRefreshToken) -> None:
        """Save the tokens that a policy brings, unless the proxy already has newer ones."""
        file = LoginFile(self._folder, login.id)
        if login.tokens and (saved := file.read()) is None:
            file.create(login.tokens)
        elif login.tokens and saved and login.tokens.generation > saved.tokens.generation:
            file.merge(login.tokens)

    def list_tokens(self) -> dict[str, Tokens]:
        """Return each login's tokens by id. Those of a login that the policy has dropped are final."""
        kept = self._enforcer.policy.login_ids
        found = {file.id: file.read() if file.id in kept else file.merge() for file in list_files(self._folder)}
        return {login_id: saved.tokens for login_id, saved in found.items() if saved}

    def delete_dropped(self) -> None:
        for file in list_files(self._folder):
            if file.id not in self._enforcer.policy.login_ids:
                file.path.unlink()

    def wait_until_idle(self) -> None:
        """Return once no refresh is under way."""
        for file in list_files(self._folder):
            with suppress(OSError), file.lock():
                pass
