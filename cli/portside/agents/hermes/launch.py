"""How Hermes is started: its command, its variables and the files that it reads."""

import json
from collections.abc import Mapping
from pathlib import Path

import yaml

from portside.agents import guidance
from portside.agents.hermes import config, model, runtime
from portside.agents.hermes.channels import get_mappings
from portside.spec import RUNS_VIEW, SETTINGS_DIR, AgentInputs, LaunchSpec

_GUEST = Path(__file__).with_name("guest")
_VERSIONS_FILE = "editions.json"


def render(setup: AgentInputs, mounts: Mapping[str, Path]) -> LaunchSpec:
    active = [(get_mappings()[channel_id], values) for channel_id, values in setup.channels.items()]
    variables = config.render_env(setup)
    order = {
        "name": setup.name,
        "is_pinned": setup.version == runtime.PINNED_VERSION,
        "decided": config.build_locked_pattern(setup),
        "update": guidance.explain_update("Hermes", setup.name),
        "owned": [*config.list_owned_prefixes(), *model.render_env(setup.model)],
        "model": model.render_guest_config(setup.model),
        # /sethome may move a home channel.
        "pinned": ["HERMES_HOME", "HERMES_MANAGED_DIR", *(name for name in variables if "_HOME_" not in name)],
        "tool_keys": list(setup.tool_keys),
        "platforms": [each.key for each, _ in active],
        "patches": [name for each, _ in active for name in each.patches],
        "runs": {"view": RUNS_VIEW, "channels": {each.key: channel for channel, each in get_mappings().items()}},
    }
    return LaunchSpec(
        command=(*runtime.build_command("start"), "hermes", "gateway", "run"),
        environment={
            **variables,
            "PATH": f"{runtime.FOLDER}/bin",
            "HERMES_DISABLE_LAZY_INSTALLS": "1",
            # Otherwise /restart leaves a helper behind, to start a gateway of its own.
            "HERMES_GATEWAY_EXTERNAL_SUPERVISOR": "1",
            # From the sixth start in two minutes it would sleep for up to five. The supervisor backs off itself.
            "HERMES_GATEWAY_MAX_STARTS": "0",
            "HERMES_HOME": config.STATE_DIR,
            # Read-only, and what is there wins over the agent's own config.yaml and .env.
            "HERMES_MANAGED_DIR": f"{SETTINGS_DIR}/hermes",
        },
        mounts=mounts,
        home_files={path: text for each, values in active for path, text in each.render_home_files(values).items()},
        settings={
            "hermes/config.yaml": yaml.safe_dump(config.render_managed(setup), sort_keys=False),
            "hermes/rendered.yaml": yaml.safe_dump(config.render(setup), sort_keys=False),
            "hermes/.env": config.format_dotenv(variables),
            "order.json": json.dumps(order),
            "catalogues.json": json.dumps(model.render_catalogues(setup.model)),
            _VERSIONS_FILE: json.dumps({each.key: values["edition"] for each, values in active}),
            **{f"guest/{path.name}": path.read_text() for path in sorted(_GUEST.glob("*.py"))},
        },
        hot_reloaded=frozenset({_VERSIONS_FILE}),
        webhooks={key: hook for key in setup.channels if (hook := get_mappings()[key].webhook)},
    )
