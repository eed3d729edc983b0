"""The importer's outline of OpenClaw's settings is that of the pinned version. Run this module to write it anew."""

import json
import subprocess
import tempfile
from collections import Counter

import pytest

from portside.agents.openclaw import AGENT, config, runtime
from portside.agents.openclaw.channels import get_mappings
from portside.agents.openclaw.setting_rules import REPLACED_KEYS, SCHEMA
from portside.legacy.importers.openclaw.overrides import IGNORED_KEYS
from portside.spec import AgentInputs, ChannelInputs, ModelInputs
from tests.legacy.importers.test_openclaw import EVERY_CHANNEL, SETTINGS
from tests.support.agents.bare_openclaw import openclaw
from tests.support.harness.old_openclaw import Install
from tests.support.harness.user import CACHE

pytestmark = pytest.mark.agent

LIMITS = ("type", "enum", "const", "required", "minimum", "maximum", "exclusiveMinimum", "minLength", "minItems")


def outline(schema):
    """Names, types and limits alone."""
    if not isinstance(schema, dict):
        return schema
    kept = {key: schema[key] for key in LIMITS if key in schema}
    kept |= {key: outline(schema[key]) for key in ("items", "additionalProperties") if key in schema}
    properties = schema.get("properties", {})
    if properties:
        kept["properties"] = {name: outline(each) for name, each in properties.items()}
    if "required" in kept:
        kept["required"] = [name for name in kept["required"] if "default" not in properties.get(name, {})]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        kept["anyOf"] = list(map(outline, choices))
    return kept


def parts(schema):
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", [])]
    return [each for each in (*inner, schema.get("items"), schema.get("additionalProperties")) if type(each) is dict]


def share_repeats(root):
    def walk(schema):
        for part in parts(schema):
            yield from walk(part)
            yield part, json.dumps(part, sort_keys=True)

    found = list(walk(root))
    counts, names, shared = Counter(text for _, text in found), {}, {}
    for part, text in found:
        if counts[text] > 1 and len(text) > 40:
            name = names.setdefault(text, str(len(names)))
            shared[name] = dict(part)
            part.clear()
            part["$ref"] = f"#/$defs/{name}"
    return shared


def written():
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        subprocess.run([*openclaw(), "config", "schema"], env={"HOME": home}, stdout=output, check=True, timeout=120)
        output.seek(0)
        root = outline(json.load(output))
    sections = {name: each for name, each in root["properties"].items() if name not in (*IGNORED_KEYS, *REPLACED_KEYS)}
    ours = ("defaults", *(mapping.key for mapping in get_mappings().values()))
    channels = {name: each for name, each in sections["channels"]["properties"].items() if name in ours}
    for channel in channels.values():
        channel["properties"].pop("accounts", None)
        channel.pop("required", None)
    sections["channels"]["properties"] = channels
    # A sandbox has the bundled plugins alone.
    sections["plugins"]["properties"]["entries"]["additionalProperties"] = False
    shared = share_repeats({"properties": sections})

    def lines(schemas):
        return ",\n".join(f'"{name}":{json.dumps(each, separators=(",", ":"))}' for name, each in schemas.items())

    return f'{{"additionalProperties":false,"properties":{{\n{lines(sections)}\n}},"$defs":{{\n{lines(shared)}\n}}}}\n'


def test_the_schema_matches_the_pinned_openclaw():
    assert SCHEMA.read_text() == written()


def test_openclaw_accepts_the_overrides_of_an_import(tmp_path):
    found = Install(tmp_path).read(SETTINGS | {"channels": EVERY_CHANNEL})
    telegram = next(channel.values for channel in found.channels if channel.id == "telegram")
    model = ModelInputs("openai", "openai-responses", "https://api.openai.com/v1", "a", "held")
    channels = {"telegram": ChannelInputs(telegram, {"botToken": "1:held"})}
    setup = AgentInputs(
        "ada", runtime.PINNED_VERSION, CACHE, model, channels, AGENT.read_overrides(found.overrides), "UTC", "local"
    )
    (tmp_path / ".openclaw/openclaw.json").write_text(json.dumps(config.render(setup)))
    command = [*openclaw(), "config", "validate", "--json"]
    result = subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout


if __name__ == "__main__":
    SCHEMA.write_text(written())
