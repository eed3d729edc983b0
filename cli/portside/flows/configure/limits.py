"""`limits NAME`: changes a sandbox's limits, and reports each with its use and how it is enforced."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

from portside import agents
from portside.domain.limits import MIB, Resource, ResourceLimits, compute_disk_reserve, format_bytes
from portside.domain.sandbox import Sandbox
from portside.engines.base import LimitState
from portside.errors import Failure, UsageError
from portside.flows.core.context import Context
from portside.launch.limits import build_limits, get_needed_mb
from portside.services import Services
from portside.supervisor import protocol

_MIN_MEMORY_MB = 64
_MIN_PROCESSES, _MIN_BROWSER_PROCESSES = 128, 512
_MIN_CPUS = 0.25
# An agent's first start writes up to half of this.
_MIN_FIRST_DISK_BYTES = 128 * MIB
_MIN_DISK_ROOM_BYTES = 8 * MIB


def set_limits(context: Context, name: str, changes: Mapping[str, Any]) -> bool:
    """Set these fields of ResourceLimits, and return whether that changed anything."""
    from portside.flows.deploy.apply import apply_with_rollback
    from portside.flows.deploy.upgrade import transaction

    with transaction(context, name) as change:
        before = change.sandbox
        require_startable(context.services, before, ResourceLimits(**changes))
        target = before.with_record(limits=replace(before.record.limits, **changes))
        status = protocol.query_status(context.services.folder(before))
        if status and status.agent == "failed":
            # An agent that is down proves nothing about the new limits, so they are not taken back.
            changed = change.commit(target)
            change.reload()
            return changed
        return apply_with_rollback(change, target)


def require_startable(services: Services, sandbox: Sandbox, wanted: ResourceLimits) -> None:
    agent = agents.get(sandbox.agent).name + " with its browser" * sandbox.record.browser

    def refuse(need: str, flag: str) -> UsageError:
        return UsageError(f"{agent} needs at least {need}.", f"Give {flag} that or more, or `default`.")

    if 0 < wanted.memory_bytes < (needed_mb := max(get_needed_mb(sandbox), _MIN_MEMORY_MB)) * MIB:
        raise refuse(f"{needed_mb} MiB of memory", "--memory")
    if 0 < wanted.processes < (needed := _MIN_BROWSER_PROCESSES if sandbox.record.browser else _MIN_PROCESSES):
        raise refuse(f"{needed} processes, since each thread counts as one", "--processes")
    if 0 < wanted.cpus < _MIN_CPUS:
        raise refuse(f"{_MIN_CPUS} of a core to start in time", "--cpus")
    engine = services.engine(sandbox) if sandbox.has_engine else None
    if engine and wanted.cpus > (cores := os.cpu_count() or 1) and engine.uses_host_memory():
        raise UsageError(f"--cpus is more than this host has, which is {cores}.", "`--cpus default` sets no limit.")
    if wanted.disk_bytes:
        used = engine.measure_home(sandbox.instance).size if engine and sandbox.is_built else 0
        least = -(-(used + _MIN_DISK_ROOM_BYTES) // MIB) * MIB if used else _MIN_FIRST_DISK_BYTES
        if wanted.disk_bytes < least:
            holds = f", since its home holds {format_bytes(used)}" if used else ""
            raise refuse(f"{least // MIB} MiB of disk{holds}", "--disk")


def build_report(services: Services, sandbox: Sandbox) -> dict[str, Any]:
    limits, chosen = build_limits(sandbox), sandbox.record.limits
    status = protocol.query_status(services.folder(sandbox))
    states: dict[Resource, LimitState] = {}
    reserve, notes, sizes = None, [], limits
    if sandbox.is_built:
        engine = services.engine(sandbox)
        states |= engine.inspect_limits(sandbox.instance)
        if memory := states.get("memory"):
            # The engine may have lowered the limit, and the sizes of /tmp and /dev/shm follow from it.
            sizes = replace(limits, memory_bytes=int(memory.limit or limits.memory_bytes))
            if memory.enforced_by == "supervisor" and not status:
                states["memory"] = LimitState("none", used=memory.used)
        if too_old := bool(status and status.is_outdated and not status.upgraded):
            states |= {
                key: LimitState("none", used=each.used)
                for key, each in states.items()
                if each.enforced_by == "supervisor"
            }
            notes.append(f"Its supervisor is too old to enforce limits. `portside restart {sandbox.name}` replaces it.")
        watched = bool(status) and not too_old
        used = None
        with suppress(Failure):
            used = engine.measure_home(sandbox.instance).size
        if watched and (space := engine.read_disk_space(sandbox.instance)):
            reserve = compute_disk_reserve(space.total_bytes)
        elif reason := engine.explain_no_disk_watch():
            notes.append(f"Portside cannot keep it from filling its disk, since {reason}.")
        if states and not status:
            notes.append(f"No supervisor is watching it. `portside start {sandbox.name}` starts one.")
        states["disk"] = LimitState("supervisor" if watched else "none", used=used)
    running = bool(status) or len(states) > 1
    is_set = dict(zip(get_args(Resource), vars(chosen).values(), strict=True))
    rows = {}
    for resource in get_args(Resource):
        state, limit = states.get(resource), limits.get(resource)
        in_force = state.limit if state and state.limit is not None else limit
        rows[resource] = {
            "limit": _to_number(limit or None),
            "default": not is_set[resource],
            "inForce": _to_number(in_force or None) if running and state and state.enforced_by != "none" else None,
            "used": _to_number(state.used if state else None),
            "enforcedBy": (state.enforced_by if state and in_force else "none") if running else None,
            "note": state.note if state else "",
        }
    breach = status.breach if status else None
    return {
        "name": sandbox.name,
        "limits": rows,
        "tmpBytes": sizes.tmp_bytes,
        "shmBytes": sizes.shm_bytes,
        "diskReserveBytes": reserve,
        "notes": notes,
        "lastBreach": breach
        and {
            "resource": breach.resource,
            "at": breach.at,
            "stopped": breach.stopped,
            "message": breach.describe(sandbox.name, time.time()),
        },
    }


def _to_number(amount: float | None) -> float | None:
    return amount if amount is None else round(amount, 2) if amount % 1 else int(amount)
