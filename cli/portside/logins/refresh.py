"""Refreshes a login, once, however many processes and threads need it.

The service spends the refresh token before its reply arrives, so whoever waits for that reply must live to save it.
A worker in a session of its own does that, and inherits the lock. A killed command or supervisor then loses nothing.
"""

import json
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from portside import codec
from portside.domain.logins import LoginEnded, LoginService, Tokens
from portside.errors import Failure, RateLimited, Unreachable
from portside.files import to_failure
from portside.logins import grants
from portside.logins.file import LoginFile
from portside.net.client import Http
from portside.net.proxy_settings import ProxySettings
from portside.spawn import build_command

_REPLY_SECONDS = 25
_SAVE_SECONDS = 30
# No refresh holds the lock for longer.
MAX_SECONDS = _REPLY_SECONDS + _SAVE_SECONDS + 15


def is_due(tokens: Tokens, rejected: int | None) -> bool:
    """Return True if the access token is near its expiry, or is of the generation that a provider has `rejected`."""
    return not tokens.ended and (tokens.generation == rejected or time.time() >= tokens.refresh_at)


def is_usable(tokens: Tokens, rejected: int | None) -> bool:
    return not tokens.ended and tokens.generation != rejected and time.time() < tokens.expires_at


def refresh(
    file: LoginFile,
    service: LoginService,
    settings: ProxySettings,
    rejected: int | None = None,
    is_holder: Callable[[], bool] = lambda: True,
) -> Tokens:
    """Return the saved tokens, after a refresh if one is still due and the login is not lent out."""
    saved = None
    with suppress(FileNotFoundError), file.lock() as lock:
        saved = file.read()
        if saved and is_due(saved.tokens, rejected) and not saved.lent_to and is_holder():
            _run_worker(file, service, settings, lock)
            saved = file.read()
    if saved is None:
        raise LoginEnded(service)
    return saved.tokens


def _run_worker(file: LoginFile, service: LoginService, settings: ProxySettings, lock: int) -> None:
    payload = {"folder": str(file.folder), "login_id": file.id, "service": service, "settings": settings}
    worker = subprocess.Popen(
        build_command("workers", "refresh_login"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pass_fds=[lock],
        start_new_session=True,
    )
    output, _ = worker.communicate(json.dumps(codec.encode(payload)).encode())
    prefix = f"The {service.name} login could not be refreshed."
    if worker.returncode:
        raise Unreachable(prefix, "Try again.", detail=f"Its worker ended with status {worker.returncode}.")
    if output.strip():
        summary, remedy, detail, retry_after = json.loads(output)
        if retry_after:
            raise RateLimited(f"{prefix} {summary}", remedy, retry_after, detail=detail)
        raise Unreachable(f"{prefix} {summary}", remedy, detail=detail)


def run_in_worker(file: LoginFile, service: LoginService, settings: ProxySettings) -> str:
    """Trade the refresh token and save the next one. Return any failure, in the form that `_run_worker` reads."""
    try:
        _rotate(file, service, Http(settings, _REPLY_SECONDS))
    except (Failure, OSError) as error:
        failure = to_failure(error)
        retry_after = failure.retry_after if isinstance(failure, RateLimited) else 0
        return json.dumps([failure.summary, failure.remedy, failure.detail, retry_after])
    return ""


def _rotate(file: LoginFile, service: LoginService, http: Http) -> None:
    if (saved := file.read()) is None:
        return
    # A disk that takes no save shows that now, while the token is unspent.
    saved = file.save(saved)
    rotated = replace(saved, tokens=grants.exchange_refresh_token(http, service, saved.tokens))
    deadline = time.monotonic() + _SAVE_SECONDS
    while True:
        try:
            file.save(rotated)
            return
        except OSError as error:
            # The only copy is in this process, so it keeps trying, unless the login has been deleted meanwhile.
            if isinstance(error, FileNotFoundError) or time.monotonic() > deadline:
                raise
            time.sleep(0.2)
