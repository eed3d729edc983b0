"""The supervisor's status, which its loop, its runner and its monitor all update."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Concatenate, ParamSpec, cast

from portside.supervisor.protocol import SupervisorStatus

_Fields = ParamSpec("_Fields")


def _make_update(_: Callable[_Fields, SupervisorStatus]) -> Callable[Concatenate["SharedStatus", _Fields], None]:
    """Make `SharedStatus.update`, which takes the status's own fields, so that mypy checks each name and type."""

    def update(shared: "SharedStatus", /, *_: _Fields.args, **changes: _Fields.kwargs) -> None:
        with shared.changed:
            shared.current = replace(shared.current, **cast(Any, changes))
            shared.changed.notify_all()

    return update


@dataclass
class SharedStatus:
    current: SupervisorStatus
    changed: threading.Condition = field(default_factory=threading.Condition)

    update = _make_update(SupervisorStatus)
