"""The pairing command. Usage: CHANNEL STEP. A test plays the phone, by leaving one of these in /tmp/phone:

scan ACCOUNT    scans the code
stall ACCOUNT   scans it, and the command never says so
print TEXT      has the command print TEXT
flood           has it print without end
anything else   lets the code expire
"""

import secrets
import select
import sys
from pathlib import Path

FOLDER = Path.home() / ".tiny" / sys.argv[1]
IN_USE, SCANNED, PHONE = FOLDER / "keys", FOLDER / "scanned", Path("/tmp/phone")


def check():
    for word, file in (("scanned", SCANNED), ("paired", IN_USE)):
        if file.exists():
            print("pairing", word, file.read_text().split()[0])
            return
    print("pairing unpaired")


def adopt():
    SCANNED.replace(IN_USE)
    check()


def new_code():
    keys = ",".join(secrets.token_urlsafe(32) + "=" for _ in range(3))
    print(
        f"a library's chatter\npairing code https://wa.me/settings/linked_devices#2@{secrets.token_urlsafe(64)},{keys},1"
    )


def scan():
    new_code()
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        if not PHONE.exists():
            continue
        verb, _, rest = PHONE.read_text().strip().partition(" ")
        PHONE.unlink()
        if verb in ("scan", "stall"):
            FOLDER.mkdir(exist_ok=True)
            SCANNED.write_text(f"{rest} {secrets.token_hex(8)}")
            if verb == "scan":
                return check()
        elif verb == "print":
            print(rest)
        else:
            while verb == "flood":
                print("x" * 4096, end="")
            new_code()
    return None


sys.stdout.reconfigure(line_buffering=True)
{"check": check, "scan": scan, "adopt": adopt}[sys.argv[2]]()
