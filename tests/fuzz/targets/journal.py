"""Calls, flushes and collections in any order: the host's journal ends with each call counted exactly once."""

import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from portside.journal import file
from portside.journal.activity import total_requests
from portside.journal.requests import ALLOWED, DAILY_REQUESTS, DAY, HOUR, REQUESTS
from portside.journal.writer import JournalWriter

# A step is two bytes. The first chooses the proxy and the action, and the second a call's host and age.
CALL, FLUSH, COLLECT, REPEAT, FAIL = range(5)
HOSTS = ("a.test", "'; --", "1", "1.0")
SEEDS = [bytes([CALL, 0, FLUSH, 0, COLLECT, 0, CALL, 0, FAIL, 0, CALL, 201, FLUSH, 0, COLLECT, 0, 5, 0, REPEAT, 0])]


def feed(data):
    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(file, "_BATCH_ROWS", 2):
        host, *proxies = (file.JournalFile(Path(tempfile.mkdtemp(dir=scratch))) for _ in range(3))
        writers, now = [JournalWriter(each, lambda _: None) for each in proxies], int(time.time())
        made, batches = Counter(), []

        def collect(proxy):
            batches.append(proxy.read_changes(host.read_versions()))
            host.merge(batches[-1])
            return batches[-1].rows

        for step, detail in zip(data[:48:2], data[1::2], strict=False):
            action, writer = step % 5, writers[step // 5 % 2]
            if action == CALL:
                moment, subject = now - detail // 4 * 2 * HOUR, (HOSTS[detail % 4], 443, ALLOWED, "", "")
                for table, period in ((REQUESTS, HOUR), (DAILY_REQUESTS, DAY)):
                    writer.add(table, (moment // period * period, *subject), (1,))
                made[subject[0]] += 1
            elif action == FLUSH:
                writer.flush()
            elif action == COLLECT:
                collect(writer.file)
            elif action == REPEAT and batches:
                before = total_requests(host, 0, now)
                host.merge(batches[detail % len(batches)])
                assert total_requests(host, 0, now) == before
            elif action == FAIL:
                with mock.patch.object(writer.file, "add", side_effect=OSError):
                    writer.flush()
        for writer in writers:
            writer.close()
            while collect(writer.file):
                pass
        assert {row.host: row.calls for row in total_requests(host, now - 30 * DAY, now)} == made
