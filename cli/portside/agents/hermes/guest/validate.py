"""Loads Hermes's settings as the gateway would. Prints each error, and fails if there is one."""

import runpy
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

home = runpy.run_path(str(Path(__file__).with_name("prepare_home.py")))
layers = home["layers"]


def find_errors() -> Iterator[str]:
    from gateway.config import load_gateway_config
    from hermes_cli import config, env_loader, runtime_provider

    rendered = yaml.safe_load((layers["MANAGED"] / "rendered.yaml").read_text())
    if type_errors := list(layers["find_type_errors"](rendered, config.DEFAULT_CONFIG)):
        yield from type_errors
        return
    yield from (issue.message for issue in config.validate_config_structure(rendered) if issue.severity == "error")
    length = rendered["model"].get("context_length")
    if length is not None and (not isinstance(length, int) or length < 64_000):
        yield "model.context_length: must be a number, and at least 64000"
    env_loader.load_hermes_dotenv()
    runtime_provider.resolve_runtime_provider()
    enabled = {platform.value for platform, block in load_gateway_config().platforms.items() if block.enabled}
    planned = set(home["GUEST_CONFIG"]["platforms"])
    # A variable can also enable a platform, as Google Chat's does the API server. patch_access.py handles those.
    configured = enabled & {*rendered, *(rendered.get("gateway") or {})}
    yield from (f"{key}: not a channel of the plan" for key in sorted(configured - planned))
    yield from (f"{key}: this version does not start the channel" for key in sorted(planned - enabled))


home["require_patches"]()
home["prepare"]()
errors = list(find_errors())
print(*errors, sep="\n")
sys.exit(bool(errors))
