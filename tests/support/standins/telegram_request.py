"""How Telegram's Bot API server reads a call's arguments, by its published source."""

import json
import re
from email.parser import HeaderParser
from urllib.parse import parse_qsl, unquote

from tests.support.standins.service import File

FORM = "application/x-www-form-urlencoded"


class _Pairs(dict):
    """A JSON object that remembers its repeated keys."""

    def __init__(self, pairs):
        super().__init__(reversed(pairs))
        self.pairs = pairs


async def arguments(request):
    """Each is a text or a File. The query comes before the body, and of two with one name the first counts."""
    body, kind = await request.read(), request.headers.get("Content-Type", "")
    pairs = _form(request.raw_path.partition("?")[2])
    # It looks for a type's name anywhere in the header, in this order.
    if "multipart/form-data" in kind.lower():
        pairs += _parts(re.search(r'boundary[^=]*="?([^;"]+)', kind, re.IGNORECASE)[1], body)
    elif FORM in kind.lower():
        pairs += _form(body.decode())
    elif "application/json" in kind.lower() and body:
        document = json.loads(body, object_pairs_hook=_Pairs)
        if not isinstance(document, _Pairs):
            raise ValueError("JSON object expected")
        given = ((name, value) for name, value in document.pairs if value is not None)
        pairs += [(name, value if isinstance(value, str) else json.dumps(value)) for name, value in given]
    return dict(reversed(pairs))


def integer(text):
    """It reads digits for as long as there are any, into 64 bits that wrap round."""
    found = re.match(r"-?[0-9]+", text)
    return (int(found[0]) + 2**63) % 2**64 - 2**63 if found else 0


def _form(text):
    return parse_qsl(text, keep_blank_values=True)


def _parts(boundary, body):
    *parts, end = (b"\r\n" + body).split(b"\r\n--" + boundary.encode())[1:]
    if not end.startswith(b"--"):
        raise ValueError("the form has no end")
    for part in parts:
        head, _, data = part.removeprefix(b"\r\n").partition(b"\r\n\r\n")
        headers = HeaderParser().parsestr(head.decode())
        name, filename = headers.get_param("name", header="content-disposition"), headers.get_filename()
        if filename is not None:
            yield name, File(unquote(filename), data)
        elif headers.get("Content-Type", "").startswith(FORM):
            yield from _form(data.decode())
        else:
            yield name, data.decode()
