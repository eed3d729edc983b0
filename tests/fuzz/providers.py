"""A provider that gives set replies in memory, for the readers of what providers answer."""

import json

from portside.net.client import Reply


class OutOfReplies(Exception):
    pass


class ScriptedHttp:
    """Each reply is `[status, document]`. Anything else is the document of a 200."""

    def __init__(self, replies):
        self._replies = list(replies) if isinstance(replies, list) else [replies]

    def request(self, *_, **__):
        if not self._replies:
            raise OutOfReplies
        match self._replies.pop(0):
            case [int(status), document] if 200 <= status < 600:
                return Reply(status, {}, json.dumps(document).encode())
            case document:
                return Reply(200, {}, json.dumps(document).encode())


def check_failure(failure, secret):
    assert failure.remedy and secret not in failure.text
    assert failure.summary.isprintable()
