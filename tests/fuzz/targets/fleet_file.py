"""A fleet file: it is refused with its problems, or gives specs that can be described and read again."""

import tempfile
from pathlib import Path

import yaml

from portside.domain.sandbox import normalise_name
from portside.errors import UsageError
from portside.flows.fleet.describe import dump_spec, format_yaml
from portside.flows.fleet.diff import list_changes
from portside.flows.fleet.document import Document
from portside.flows.fleet.hidden import Hider
from portside.flows.fleet.reader import EntryReader
from tests.support import fleet

FOLDER = Path(tempfile.gettempdir())
TEXT = """x-a: &a
  models: [{provider: openai, model: gpt-5, key: KEY}, {url: "http://lab.example/v1", model: 3.10, role: fallback}]
sandboxes:
  ada:
    <<: *a
    network: {mode: open, allow: [github, a.example], private: ["nas.local:80"], deny: b.example}
    toolKeys: {GH_TOKEN: , MY_KEY: {from: K, readOnly: yes, sentTo: [{host: a.example, header: X-Key}]}}
    mcp: {a: {url: "https://a.example/mcp", keys: A_KEY}, b: {command: [npx, b]}}
    packages: [jq]
    shares: [{path: notes, write: true}]
    limits: {memory: 2.5G, cpus: 0.5}
    budget: {daily: 5, monthlyTokens: 2M}
    overrides: {a: [1, "off", {password: b}]}
"""
SEEDS = [TEXT.encode()]
SEEDS += [yaml.dump({"sandboxes": {"a": {"channels": dict([pair])}}}).encode() for pair in fleet.SETTINGS.items()]


def _read(text, hiders):
    document, specs = Document(text, "fleet.yaml"), {}
    for key in document.text.get("sandboxes") or {}:
        with document.checking(("sandboxes", key)):
            name = normalise_name(key)
            specs[name] = EntryReader(document, key, name, None, {}, FOLDER).read(hiders.get(name, Hider(name)))
    document.raise_problems()
    return specs


def feed(data):
    try:
        specs = _read(data.decode(errors="replace"), {})
    except UsageError as refusal:
        assert refusal.remedy
        return
    hiders = {name: Hider(name) for name in specs}
    text = format_yaml({"sandboxes": {name: hiders[name].hide(dump_spec(spec)) for name, spec in specs.items()}})
    for name, spec in _read(text, hiders).items():
        assert list_changes(specs[name], spec) == []
