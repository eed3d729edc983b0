"""Tells a sandbox's owner how a run ended. Portside sends it, so it arrives while the agent is down."""

import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module

from portside import agents, channels
from portside.channels.base import Notice
from portside.errors import Failure, ProviderFailure, RateLimited
from portside.flows import host
from portside.flows.context import Context
from portside.flows.notices_choice import ready_channels, recipients, standing_of, values_of
from portside.net import Http
from portside.plan.chat import notice_text
from portside.plan.runs import Result, Run, Summary
from portside.plan.sandbox import Sandbox
from portside.supervisor.site import Site
from portside.supervisor.view import private_folders

# Seconds before each further attempt, unless the provider asks for longer.
PAUSES = (1, 3, 9)
# No attempt begins later than this after the first.
PATIENCE = 120
_LARGEST_AGENT_FILE = 1 << 20
_MOST_AGENT_FILES = 16


def suggestion(context: Context, sandbox: Sandbox) -> str:
    """For the first background run of a sandbox that has made no choice. Ask before that run exists."""
    store = context.site.store
    with suppress(Failure, OSError):
        if store.notices.choice(sandbox.id) is None and not any(run.background for run in store.runs.of(sandbox.id)):
            for channel_id in ready_channels(context.site, sandbox):
                return f"To hear in chat when it ends: portside notify set {sandbox.name} {channel_id}"
    return ""


def announce(context: Context, run_id: str, sandbox_id: str) -> None:
    """It never raises: each delivery's result is kept with the run."""
    deliver(context.site, run_id, sandbox_id, partial(host.http_for, context))


def deliver(site: Site, run_id: str, sandbox_id: str, way_out: Callable[[Sandbox], Http]) -> None:
    with suppress(Exception):
        sandbox, run = site.store.by_id(sandbox_id), site.store.runs.seen_from(run_id, sandbox_id)
        if sandbox and run:
            _on_each(recipients(site, sandbox, run.kind), partial(_deliver_by, site, run, sandbox_id, way_out=way_out))


def send_unrecorded(site: Site, sandbox: Sandbox, summary: Summary, way_out: Callable[[Sandbox], Http]) -> None:
    """Send an alert that the store has no room for. It has no id, and its results are not kept."""
    now = time.time()
    run = Run("", sandbox.name, "alert", "failed", False, now, now, summary)
    _on_each(recipients(site, sandbox, run.kind), partial(_attempts, site, run, sandbox.id, way_out=way_out))


def _on_each(channel_ids: Sequence[str], send: Callable[[str], object]) -> None:
    if not channel_ids:
        return
    # Here, since threads that import one package at once can see it half made.
    import_module("aiohttp")
    for channel_id in channels.manifests().keys() & channel_ids:
        channels.behaviour(channel_id)
    with ThreadPoolExecutor(len(channel_ids)) as pool:
        for channel_id in channel_ids:
            pool.submit(send, channel_id)


def _deliver_by(site: Site, run: Run, sandbox_id: str, channel_id: str, way_out: Callable[[Sandbox], Http]) -> None:
    # The claim comes first, so a kill can lose a notice and cannot repeat one.
    if not site.store.runs.claim_delivery(run.id, sandbox_id, channel_id):
        return
    try:
        result, detail = _attempts(site, run, sandbox_id, channel_id, way_out)
    except Failure as failure:
        result, detail = "failed", failure.text
    except Exception as error:
        # Its text may hold a secret.
        result, detail = "failed", f"Sending crashed ({type(error).__name__})."
    site.store.runs.settle_delivery(run.id, sandbox_id, channel_id, result, detail)


def _attempts(
    site: Site, run: Run, sandbox_id: str, channel_id: str, way_out: Callable[[Sandbox], Http]
) -> tuple[Result, str]:
    deadline, pauses = time.monotonic() + PATIENCE, iter(PAUSES)
    while True:
        # Read each time, since the channel may be stopped or given a new token during a pause.
        sandbox = site.store.by_id(sandbox_id)
        if sandbox is None or channel_id not in recipients(site, sandbox, run.kind):
            return "skipped", "It is no longer chosen."
        if not (standing := standing_of(site, sandbox, channel_id)).ready:
            return "skipped", standing.reason
        channel, values = channels.behaviour(channel_id), values_of(site, sandbox, channel_id)
        text = notice_text(run, channels.manifest(channel_id), private_folders(site))
        files = _agent_files(site, sandbox, channel_id) if channel.reads_agent_files else {}
        key = f"{run.id or run.started}-{sandbox_id}"
        try:
            channel.send(way_out(sandbox), values, Notice(channel.owner(values), text, key, files))
        except ProviderFailure as failure:
            pause = next(pauses, None)
            if pause is None or not channel.may_retry(failure):
                raise
            wait = max(pause, failure.retry_after if isinstance(failure, RateLimited) else 0)
            if time.monotonic() + wait > deadline:
                raise
            time.sleep(wait)
        else:
            return "sent", ""


def _agent_files(site: Site, sandbox: Sandbox, channel_id: str) -> dict[str, str]:
    """Copied out by the engine, which needs no running agent. Without them, the provider has the last word."""
    found: dict[str, str] = {}
    names = channels.behaviour(channel_id).agent_file_names
    with suppress(Failure, OSError, tarfile.TarError), tempfile.TemporaryFile(dir=site.store.home) as packed:
        if sandbox.record.phase != "built":
            return found
        site.engine(sandbox).export_state(sandbox.instance, agents.get(sandbox.agent).channel_paths(channel_id), packed)
        packed.seek(0)
        with tarfile.open(fileobj=packed, mode="r|") as archive:
            for member in archive:
                wanted = fnmatchcase(member.name.rpartition("/")[2], names) and len(found) < _MOST_AGENT_FILES
                fits = member.isfile() and member.size <= _LARGEST_AGENT_FILE
                if wanted and fits and (file := archive.extractfile(member)):
                    found[member.name] = file.read().decode(errors="replace")
    return found
