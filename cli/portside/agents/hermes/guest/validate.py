"""Has Hermes load its settings as the gateway would. Prints each objection, and fails if there is one."""

import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

home = runpy.run_path(str(Path(__file__).with_name("home.py")))


def no_number(value: Any) -> bool:
    return isinstance(value, dict | list) or (isinstance(value, str) and value.isalpha() and value != "auto")


def misshapen(given: dict[str, Any], defaults: dict[str, Any], path: str = "") -> Iterator[str]:
    """Hermes has no schema, and fails on these only when it comes to use them."""
    for key, value in given.items():
        default = defaults.get(key)
        if isinstance(default, dict) and isinstance(value, dict):
            yield from misshapen(value, default, f"{path}{key}.")
        elif isinstance(default, dict) and value is not None:
            yield f"{path}{key}: must be a mapping"
        elif type(default) in (int, float) and no_number(value):
            yield f"{path}{key}: must be a number"


def objections() -> Iterator[str]:
    from gateway.config import load_gateway_config
    from hermes_cli import config, env_loader, runtime_provider

    given = yaml.safe_load((home["STATE"] / "config.yaml").read_text())
    if faults := list(misshapen(given, config.DEFAULT_CONFIG)):
        yield from faults
        return
    yield from (issue.message for issue in config.validate_config_structure(given) if issue.severity == "error")
    length = given["model"].get("context_length")
    if not isinstance(length, int) or length < 64_000:
        yield "model: must be a mapping whose context_length is a number, and at least 64000"
    env_loader.load_hermes_dotenv()
    runtime_provider.resolve_runtime_provider()
    enabled = {platform.value for platform, block in load_gateway_config().platforms.items() if block.enabled}
    planned = set(home["ORDER"]["platforms"])
    # A variable can switch one on too, as Google Chat's does the API server. admission.py sees to those.
    asked = enabled & {*given, *(given.get("gateway") or {})}
    yield from (f"{key}: not a channel of the plan" for key in sorted(asked - planned))
    yield from (f"{key}: this version does not start the channel" for key in sorted(planned - enabled))


home["prepare"]()
found = list(objections())
print(*found, sep="\n")
sys.exit(bool(found))
