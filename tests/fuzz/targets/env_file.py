"""--env-file, in any encoding: it is refused with a remedy, or gives variables."""

import tempfile
from pathlib import Path

from portside.errors import UsageError
from portside.flows.core.inputs import read_env_file
from portside.plan.types import hash_text

TEXT = "# mine\r\nexport ONE = \"a\\n\\\"b\" # c\n'TWO'='4\n2'\nTHREE=${ONE}\u00a0\nFOUR=\n"
SEEDS = [TEXT.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")]


def feed(data):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data)
        try:
            values = read_env_file(Path(file.name))
        except UsageError as refusal:
            assert refusal.remedy
            return
    for name, value in values.items():
        assert name and "=" not in name and "\0" not in name + value
        hash_text(value)
