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
from portside.channels.base import OWNER_TIMEOUT
from portside.domain.sandbox import Sandbox
from portside.engines.base import Engine, ExecStreams
from portside.errors import Failure
from portside.flows.core.context import Context

_REPORT = re.compile(r"pairing (code|unpaired|scanned|paired|failed)(?: (.*))?")
_IDLE_TIMEOUT = 150
_MAX_OUTPUT_BYTES = 1 << 20
_MAX_CODE_LENGTH = 1000
_MAX_CODES = 100


@dataclass(frozen=True)
class PairingStatus:
    # unpaired, scanned (a finished scan that the agent does not use yet) or paired.
    state: str
    account: str = ""


class _StepError(Exception):
    """Why the step gave no result, and the agent's own message, if there is one."""


def run_step(
    context: Context, sandbox: Sandbox, channel_id: str, step: str, show: Callable[[str], None] | None = None
) -> PairingStatus:
    command = agents.get(sandbox.agent).pairing_command(channel_id, step)
    try:
        with closing(_stream_output(context.services.engine(sandbox), sandbox.instance, command)) as lines:
            return _parse_result(channel_id, lines, show)
    except _StepError as error:
        reason, *detail = error.args
        raise Failure(
            f"{channels.get_manifest(channel_id).name} was not paired: {reason}.",
            f"Try again with `portside channels rotate {sandbox.name} {channel_id}`. "
            f"`portside status {sandbox.name}` shows any network problem.",
            detail="".join(detail),
        ) from None


def _parse_result(channel_id: str, lines: Iterator[str], show: Callable[[str], None] | None) -> PairingStatus:
    form, codes = channels.get_adapter(channel_id).pairing, 0
    assert form
    for report in filter(None, map(_REPORT.fullmatch, lines)):
        word, text = report[1], (report[2] or "").strip()
        if word == "failed":
            raise _StepError("the agent reported an error", f"The agent says {text[:200]!a}.")
        if word == "unpaired":
            return PairingStatus(word)
        if word != "code":
            if not re.fullmatch(form.account_pattern, text):
                raise _StepError("the agent named no account")
            return PairingStatus(word, text)
        # A code is shown as a link too, so it may only be the provider's.
        if show is None or len(text) > _MAX_CODE_LENGTH or not re.fullmatch(form.code_pattern, text, re.ASCII):
            raise _StepError("the agent gave something that is not a pairing code")
        if (codes := codes + 1) > _MAX_CODES:
            raise _StepError(f"the agent gave more than {_MAX_CODES} codes")
        show(text)
    raise _StepError("the agent's pairing command ended with no result")


def _stream_output(engine: Engine, instance: str, command: Sequence[str]) -> Generator[str, None, None]:
    """Yield the command's lines. Closing the generator closes the command's input, which stops it."""
    (stdin, to_command), (from_command, stdout) = os.pipe(), os.pipe()

    def run() -> None:
        try:
            with open(os.devnull, "wb") as devnull, suppress(Failure, OSError):  # noqa: PTH123
                engine.exec(instance, command, ExecStreams(stdin, stdout, devnull.fileno()))
        finally:
            os.close(stdout)
            os.close(stdin)

    threading.Thread(target=run, daemon=True).start()
    try:
        yield from _read_lines(from_command)
    finally:
        os.close(to_command)
        os.close(from_command)


def _read_lines(descriptor: int) -> Iterator[str]:
    deadline, size, rest = time.monotonic() + OWNER_TIMEOUT, 0, b""
    while (left := deadline - time.monotonic()) > 0:
        if not select.select([descriptor], [], [], min(left, _IDLE_TIMEOUT))[0]:
            if left > _IDLE_TIMEOUT:
                raise _StepError(f"the agent said nothing for {_IDLE_TIMEOUT} seconds")
            continue
        if not (chunk := os.read(descriptor, 1 << 16)):
            return
        if (size := size + len(chunk)) > _MAX_OUTPUT_BYTES:
            raise _StepError("the agent printed more than 1 MiB")
        *whole, rest = (rest + chunk).split(b"\n")
        yield from (line.decode(errors="replace") for line in whole)
    raise _StepError(f"nobody scanned the code in {OWNER_TIMEOUT // 60} minutes")
