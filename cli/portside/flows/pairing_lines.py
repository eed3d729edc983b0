"""Runs one step of an agent's pairing command, and reads its reports. Nothing that a sandbox prints is trusted."""

import os
import re
import select
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from portside import agents, channels
from portside.channels.base import OWNER_PATIENCE
from portside.engines.base import Engine, Streams
from portside.errors import Failure
from portside.flows.context import Context
from portside.plan.sandbox import Sandbox

_REPORT = re.compile(r"pairing (code|unpaired|scanned|paired|failed)(?: (.*))?")
_SILENT_SECONDS = 150
_LARGEST_OUTPUT = 1 << 20
_LONGEST_CODE = 1000
_MOST_CODES = 100


@dataclass(frozen=True)
class Keys:
    # unpaired, scanned (a finished scan that the agent does not use yet) or paired.
    state: str
    account: str = ""


class _Broken(Exception):
    """Why the step gave no result."""


def run_step(
    context: Context, sandbox: Sandbox, channel_id: str, step: str, show: Callable[[str], None] | None = None
) -> Keys:
    command = agents.get(sandbox.agent).pairing_command(channel_id, step)
    try:
        with closing(_printed(context.site.engine(sandbox), sandbox.instance, command)) as lines:
            return _result(channel_id, lines, show)
    except _Broken as reason:
        raise Failure(
            f"{channels.manifest(channel_id).name} was not paired: {reason}.",
            f"Try again with `portside channels rotate {sandbox.name} {channel_id}`. "
            f"`portside status {sandbox.name}` names a fault in the network.",
        ) from None


def _result(channel_id: str, lines: Iterator[str], show: Callable[[str], None] | None) -> Keys:
    form, codes = channels.behaviour(channel_id).pairing, 0
    assert form
    for report in filter(None, map(_REPORT.fullmatch, lines)):
        word, text = report[1], (report[2] or "").strip()
        if word == "failed":
            raise _Broken(f"the agent says {text[:200]!a}")
        if word == "unpaired":
            return Keys(word)
        if word != "code":
            if not re.fullmatch(form.account, text):
                raise _Broken("the agent named no account")
            return Keys(word, text)
        # A code is shown as a link too, so it may only be the provider's.
        if show is None or len(text) > _LONGEST_CODE or not re.fullmatch(form.code, text, re.ASCII):
            raise _Broken("the agent gave something that is not a pairing code")
        if (codes := codes + 1) > _MOST_CODES:
            raise _Broken(f"the agent gave more than {_MOST_CODES} codes")
        show(text)
    raise _Broken("the agent's pairing command ended with no result")


def _printed(engine: Engine, instance: str, command: Sequence[str]) -> Generator[str, None, None]:
    """The command's lines. Closing this ends its input, which tells it to stop."""
    (stdin, to_command), (from_command, stdout) = os.pipe(), os.pipe()

    def run() -> None:
        try:
            with open(os.devnull, "wb") as nowhere, suppress(Failure, OSError):  # noqa: PTH123
                engine.exec(instance, command, Streams(stdin, stdout, nowhere.fileno()))
        finally:
            os.close(stdout)
            os.close(stdin)

    threading.Thread(target=run, daemon=True).start()
    try:
        yield from _lines(from_command)
    finally:
        os.close(to_command)
        os.close(from_command)


def _lines(descriptor: int) -> Iterator[str]:
    deadline, size, rest = time.monotonic() + OWNER_PATIENCE, 0, b""
    while (left := deadline - time.monotonic()) > 0:
        if not select.select([descriptor], [], [], min(left, _SILENT_SECONDS))[0]:
            if left > _SILENT_SECONDS:
                raise _Broken(f"the agent said nothing for {_SILENT_SECONDS} seconds")
            continue
        if not (chunk := os.read(descriptor, 1 << 16)):
            return
        if (size := size + len(chunk)) > _LARGEST_OUTPUT:
            raise _Broken("the agent printed more than 1 MiB")
        *whole, rest = (rest + chunk).split(b"\n")
        yield from (line.decode(errors="replace") for line in whole)
    raise _Broken(f"nobody scanned the code in {OWNER_PATIENCE // 60} minutes")
