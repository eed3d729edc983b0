"""Carries a sandbox's usage through a backup, so that a restore does not reset what its budget has counted."""

import time
from collections.abc import Sequence
from typing import Any

from portside.domain.sandbox import Sandbox
from portside.flows.core.context import Context
from portside.journal.file import JournalError, JournalFile
from portside.journal.usage import USAGE
from portside.services import Services
from portside.supervisor.client.journal import refresh_journal

# This many stay within the manifest's limit on values. The newest rows are kept.
_MAX_ROWS = 5000
_SUMS = ", ".join(f"sum({name})" for name in USAGE.sums)
_QUERY = f"SELECT {', '.join(USAGE.keys)}, {_SUMS} FROM usage GROUP BY 1, 2, 3 ORDER BY 1 DESC LIMIT {_MAX_ROWS}"


def read_usage(context: Context, sandbox: Sandbox) -> list[list[Any]]:
    refresh_journal(context.services, sandbox)
    try:
        return list(map(list, JournalFile(context.services.folder(sandbox)).query(_QUERY)))
    except JournalError as failure:
        context.warn(failure.reword(prefix="The backup will lack what was spent. "))
        return []


def write_usage(services: Services, sandbox: Sandbox, rows: Sequence[Sequence[Any]]) -> None:
    if rows:
        keys, now = len(USAGE.keys), time.time()
        JournalFile(services.folder(sandbox)).add({(USAGE, tuple(row[:keys])): (row[keys:], now) for row in rows})
