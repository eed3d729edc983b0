"""Tells a sandbox's owner how a run ended. Portside sends it, so it arrives while the agent is down."""

import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import TypeVar

from portside import agents, channels
from portside.channels.base import Notice
from portside.chat.messages import format_notice
from portside.domain.frames import FrameReply, FrameRequest
from portside.domain.runs import DeliveryResult, Run, RunSummary
from portside.domain.sandbox import Sandbox
from portside.errors import Failure, ProviderFailure, RateLimited
from portside.flows.core import shell_env
from portside.flows.core.context import Context
from portside.flows.notifications.subscriptions import get_status, list_ready, list_recipients, load_values
from portside.launch import host_env
from portside.net.client import Http
from portside.services import Services
from portside.supervisor.client import frames

# Seconds before each further attempt, unless the provider asks for longer.
RETRY_DELAYS = (1, 3, 9)
# No attempt begins later than this after the first.
RETRY_TIMEOUT = 120
_MAX_AGENT_FILE_BYTES = 1 << 20
_MAX_AGENT_FILES = 16

HttpFactory = Callable[[Sandbox], Http]
_Result = TypeVar("_Result")


def suggest_notify(context: Context, sandbox: Sandbox) -> str:
    """Return a hint about `notify set`, if no choice was made. Call it before the first background run begins."""
    store = context.services.store
    with suppress(Failure, OSError):
        is_first = not any(run.background for run in store.runs.list_for(sandbox.id))
        if is_first and store.notices.get_subscription(sandbox.id) is None:
            for channel_id in list_ready(context.services, sandbox):
                return f"To hear in chat when it ends: portside notify set {sandbox.name} {channel_id}"
    return ""


def notify_run_finished(context: Context, run_id: str, sandbox_id: str) -> None:
    """Send the run's notices. This never raises: each delivery's result is kept with the run."""
    deliver(context.services, run_id, sandbox_id, partial(shell_env.make_http, context))


def deliver(services: Services, run_id: str, sandbox_id: str, http_factory: HttpFactory) -> None:
    with suppress(Exception):
        sandbox, run = services.store.find_by_id(sandbox_id), services.store.runs.find(run_id, sandbox_id)
        if sandbox and run:
            send = partial(_deliver_once, services, run, sandbox_id, http_factory)
            _send_in_parallel(list_recipients(services, sandbox, run.kind), send)


def send_unrecorded(services: Services, sandbox: Sandbox, summary: RunSummary, http_factory: HttpFactory) -> None:
    """Send an alert that the store has no space for. It has no id, and its results are not kept."""
    run = Run("", sandbox.name, "alert", "failed", False, time.time(), time.time(), summary)
    send = partial(_send, services, run, sandbox.id, http_factory)
    _send_in_parallel(list_recipients(services, sandbox, run.kind), lambda each: retry_send(each, partial(send, each)))


def _send_in_parallel(channel_ids: Sequence[str], send: Callable[[str], object]) -> None:
    if not channel_ids:
        return
    channels.preload_adapters(channel_ids)
    with ThreadPoolExecutor(len(channel_ids)) as pool:
        for channel_id in channel_ids:
            pool.submit(send, channel_id)


def _deliver_once(services: Services, run: Run, sandbox_id: str, http_factory: HttpFactory, channel_id: str) -> None:
    # The claim comes first, so a kill can lose a notice and cannot repeat one.
    if not services.store.runs.claim_delivery(run.id, sandbox_id, channel_id):
        return
    try:
        result, detail = retry_send(channel_id, partial(_send, services, run, sandbox_id, http_factory, channel_id))
    except Failure as failure:
        result, detail = "failed", failure.text
    except Exception as error:
        # Its text may hold a secret.
        result, detail = "failed", f"Sending crashed ({type(error).__name__})."
    services.store.runs.finish_delivery(run.id, sandbox_id, channel_id, result, detail)


def send_notice(services: Services, sandbox: Sandbox, channel_id: str, notice: Notice) -> None:
    """Send a message that belongs to no run, and raise if it does not arrive."""
    adapter, values = channels.get_adapter(channel_id), load_values(services, sandbox, channel_id)
    http = Http(host_env.get_proxy_settings(services, sandbox))
    notice = _lend_socket(services, sandbox, channel_id, notice)
    retry_send(channel_id, lambda: adapter.send(http, values, notice))


def _lend_socket(services: Services, sandbox: Sandbox, channel_id: str, notice: Notice) -> Notice:
    def send_frame(frame: str, request_id: str) -> FrameReply:
        return frames.send_frame(services, sandbox, FrameRequest(channel_id, frame, request_id))

    return replace(notice, send_frame=send_frame)


def retry_send(channel_id: str, attempt: Callable[[], _Result]) -> _Result:
    """Call `attempt`, and again after each provider failure at which the channel allows a retry."""
    deadline = time.monotonic() + RETRY_TIMEOUT
    for delay in RETRY_DELAYS:
        try:
            return attempt()
        except ProviderFailure as failure:
            wait = max(delay, failure.retry_after if isinstance(failure, RateLimited) else 0)
            if not channels.get_adapter(channel_id).may_retry(failure) or time.monotonic() + wait > deadline:
                raise
            time.sleep(wait)
    return attempt()


def _send(
    services: Services, run: Run, sandbox_id: str, http_factory: HttpFactory, channel_id: str
) -> tuple[DeliveryResult, str]:
    # Read at each attempt, since the channel may be stopped or given a new token during a delay.
    sandbox = services.store.find_by_id(sandbox_id)
    if sandbox is None or channel_id not in list_recipients(services, sandbox, run.kind):
        return "skipped", "It is no longer chosen."
    if not (status := get_status(services, sandbox, channel_id)).ready:
        return "skipped", status.reason
    channel, values = channels.get_adapter(channel_id), load_values(services, sandbox, channel_id)
    text = format_notice(run, channels.get_manifest(channel_id))
    files = _read_agent_files(services, sandbox, channel_id) if channel.reads_agent_files and sandbox.is_built else {}
    key = f"{run.id or run.started}-{sandbox_id}"
    notice = Notice(channel.get_owner(values), text, key, files, channels.get_manifest(channel_id).account_id)
    channel.send(http_factory(sandbox), values, _lend_socket(services, sandbox, channel_id, notice))
    return "sent", ""


def _read_agent_files(services: Services, sandbox: Sandbox, channel_id: str) -> dict[str, str]:
    """Return the channel's files from the agent's home, running or not. If that fails, sending is tried without."""
    found: dict[str, str] = {}
    names = channels.get_adapter(channel_id).agent_file_glob
    with suppress(Failure, OSError, tarfile.TarError), tempfile.TemporaryFile(dir=services.store.home) as packed:
        paths = agents.get(sandbox.agent).channel_paths(channel_id)
        services.engine(sandbox).export_state(sandbox.instance, paths, packed)
        packed.seek(0)
        with tarfile.open(fileobj=packed, mode="r|") as archive:
            for member in archive:
                wanted = fnmatchcase(member.name.rpartition("/")[2], names) and len(found) < _MAX_AGENT_FILES
                fits = member.isfile() and member.size <= _MAX_AGENT_FILE_BYTES
                if wanted and fits and (file := archive.extractfile(member)):
                    found[member.name] = file.read().decode(errors="replace")
    return found
