"""Has Hermes load its settings as the gateway would. Prints each objection, and fails if there is one."""

import runpy
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

home = runpy.run_path(str(Path(__file__).with_name("prepare_home.py")))
misshapen = runpy.run_path(str(Path(__file__).with_name("config_layers.py")))["misshapen"]


def objections() -> Iterator[str]:
    from gateway.config import load_gateway_config
    from hermes_cli import config, env_loader, runtime_provider

    given = yaml.safe_load((home["MANAGED"] / "rendered.yaml").read_text())
    if faults := list(misshapen(given, config.DEFAULT_CONFIG)):
        yield from faults
        return
    yield from (issue.message for issue in config.validate_config_structure(given) if issue.severity == "error")
    length = given["model"].get("context_length")
    if length is not None and (not isinstance(length, int) or length < 64_000):
        yield "model.context_length: must be a number, and at least 64000"
    env_loader.load_hermes_dotenv()
    runtime_provider.resolve_runtime_provider()
    enabled = {platform.value for platform, block in load_gateway_config().platforms.items() if block.enabled}
    planned = set(home["ORDER"]["platforms"])
    # A variable can switch one on too, as Google Chat's does the API server. patch_access.py sees to those.
    asked = enabled & {*given, *(given.get("gateway") or {})}
    yield from (f"{key}: not a channel of the plan" for key in sorted(asked - planned))
    yield from (f"{key}: this version does not start the channel" for key in sorted(planned - enabled))


home["require_patches"]()
home["prepare"]()
found = list(objections())
print(*found, sep="\n")
sys.exit(bool(found))
