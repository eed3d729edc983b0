"""What a sandbox prints while it pairs: the user is shown only a plain code, a phone number, or an escaped error."""

import os
import re
from types import SimpleNamespace

from portside.errors import Failure
from portside.flows.credentials.pairing_protocol import run_step

SANDBOX = SimpleNamespace(name="ada", agent="openclaw", instance="ada")
SEEDS = [
    b"noise\npairing code https://wa.me/settings/linked_devices#2@a,b,c,d\npairing scanned +15550100199\n",
    b"pairing code 2@a,b,c=,d\r\npairing paired +15550100199\n",
    b"pairing code https://a.test/#a,b,c,d\n",
    b"pairing failed \x1b[2J\xff\n",
    b"pairing paired +1555\xd9\xa30100199\n",
    b"pairing unpaired\n",
]


def feed(data):
    engine = SimpleNamespace(exec=lambda _instance, _command, streams: os.write(streams.stdout, data))
    context, shown = SimpleNamespace(services=SimpleNamespace(engine=lambda _: engine)), []
    try:
        status = run_step(context, SANDBOX, "whatsapp", "scan", shown.append)
    except Failure as failure:
        assert data not in (*SEEDS[:2], SEEDS[-1])
        assert failure.remedy and failure.text.replace("\n", "").isprintable() and len(failure.text) < 2500
    else:
        assert f"pairing {status.state}".encode() in data and status.account.encode() in data
        assert re.fullmatch("unpaired|(scanned|paired)[+][0-9]{7,15}", status.state + status.account)
    for code in shown:
        assert re.fullmatch("[!-~]{1,1000}", code)
        assert not {":", "."} & set(code.removeprefix("https://wa.me/"))
