"""What must hold of any install, however odd. An input is a JSON object of its files' contents, by name."""

import io
import json
import tempfile
from pathlib import Path
from unittest import mock

import yaml

from portside import agents, redact
from portside.errors import Failure
from portside.legacy.convert import hash_candidate
from portside.legacy.discovery import ImportSource
from portside.legacy.planner import plan_import
from portside.services import Services
from portside.store import Store
from tests.fuzz.shapes import document_in


def _text(name, content):
    if isinstance(content, str):
        return content
    if name.endswith(".env") and isinstance(content, dict):
        return "".join(f"{key}={value}\n" for key, value in content.items())
    return yaml.safe_dump(content) if name.endswith(".yaml") else json.dumps(content)


def feed(importer, folder_name, names, data):
    with tempfile.TemporaryDirectory() as home, mock.patch.object(redact, "_secrets", set()):
        folder, files = Path(home, folder_name), document_in(data)
        for name in filter(files.__contains__, names):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(_text(name, files[name]), errors="replace")
        if not (path := importer.locate(folder)):
            return
        try:
            result = plan_import(Services(Store(Path(home, "state"))), [ImportSource(importer, path)], {"HOME": home})
        except Failure as failure:
            assert failure.remedy
            return
        for arrival in result.imports:
            _check(arrival, Path(home))
        report = result.build_report().to_json()
        json.dumps(report, ensure_ascii=False).encode()
        assert report["items"] and all(item["note"] for item in report["items"])


def _check(arrival, home):
    candidate = arrival.candidate
    hash_candidate(candidate)
    json.dumps(arrival.sandbox.plan.to_json(), ensure_ascii=False).encode()
    if candidate.overrides:
        agents.get(candidate.agent).read_overrides(candidate.overrides.encode().decode())
    # A config may name any folder of this machine as its workspace, and that is not for a fuzzer to read.
    if candidate.pack_home:
        with _confined_to(home):
            candidate.pack_home(io.BytesIO())


def _confined_to(home):
    listing = Path.iterdir
    return mock.patch.object(Path, "iterdir", lambda path: listing(path) if path.resolve().is_relative_to(home) else ())
