"""A call with a read-only key: what passes is a plain read, a git fetch, an LFS download or a GraphQL query."""

import json
import re
from urllib.parse import parse_qsl

from multidict import CIMultiDict

from portside.egress.read_only import find_write

SEEDS = [
    b"GET\n/a?_method=get&method=list\nX-HTTP-Method-Override:GET\n",
    b"GET\n/a?%5Fmethod=DELETE\nAccept:*/*\n",
    b"GET\n/a/b.git/info/refs?service=git-receive-pack\nUpgrade:h2c\n",
    b"POST\n/a/b.git/git-upload-pack\nAccept:*/*\n0000",
    b'POST\n/a/b/info/lfs/objects/batch\nContent-Type:application/json\n{"operation":"download","Operations":"upload"}',
    b'POST\n/graphql\nContent-Type:application/json\n{"query":"query A{mutations}","Query2":"mutation{a}"}',
    b'POST\n/graphql\nContent-Type:application/json\n{"query":"\\u006dutation{a}"}',
]


def _list_values(body, name):
    """Return every value of the key, in any case, since servers differ in which of them counts."""
    return [value for key, value in json.loads(body, object_pairs_hook=list) if key.lower() == name]


def feed(data):
    *head, body = [*data.split(b"\n", 3), b"", b"", b""][:4]
    method, target, header = (each.decode(errors="surrogateescape") for each in head)
    headers = CIMultiDict([header.partition(":")[::2]])
    for protocol in ("", "git", "graphql"):
        if find_write(protocol, method, target, headers, body):
            continue
        query = parse_qsl(target.partition("?")[2])
        overrides = [value for name, value in query if name == "_method"] + headers.getall("X-HTTP-Method-Override", [])
        assert all(each.upper() in ("GET", "HEAD") for each in overrides)
        assert ("service", "git-receive-pack") not in query
        if method in ("GET", "HEAD"):
            assert not body
            continue
        assert method == "POST" and protocol and not {".", ".."} & set(target.split("/")) and "%" not in target
        if protocol == "graphql":
            (text,) = _list_values(body, "query")
            assert not re.search(r"(^|\})[\s,]*mutation[\s{(]", text)
        elif not target.endswith("/git-upload-pack"):
            assert _list_values(body, "operation") == ["download"]
