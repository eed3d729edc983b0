"""How OpenClaw is started: its command, its variables and the files that it reads."""

import json
from collections.abc import Mapping
from pathlib import Path

from portside.agents.openclaw import bundled_plugins, config, model, runs, runtime, tools
from portside.agents.openclaw.channels import get_mappings
from portside.plan.accounts import list_channel_ids
from portside.plan.types import split_account
from portside.spec import HOME, SETTINGS_DIR, AgentInputs, LaunchSpec

_CONFIG = "openclaw.json"
_SCRIPTS = (
    "browser.mjs",
    "chat.mjs",
    "check_patches.mjs",
    "compile_cache.mjs",
    "drain.mjs",
    "extend.mjs",
    "gateway.mjs",
    "health.mjs",
    "mcp_probe.mjs",
    "offline.mjs",
    "skills.mjs",
)


def render(inputs: AgentInputs, mounts: Mapping[str, Path]) -> LaunchSpec:
    preloads = ["compile_cache.mjs", "drain.mjs", "offline.mjs", *(["browser.mjs"] if inputs.browser else [])]
    imports = [word for name in preloads for word in ("--import", f"{SETTINGS_DIR}/{name}")]
    return LaunchSpec(
        command=(*runtime.CHECKED_NODE, *imports, runtime.ENTRY, "gateway"),
        environment={
            "PATH": f"{runtime.NODE_FOLDER}/bin:{runtime.FOLDER}/node_modules/.bin",
            "NODE_COMPILE_CACHE": runtime.COMPILE_CACHE,
            "NPM_CONFIG_PREFIX": f"{HOME}/.local",
            "NPM_CONFIG_UPDATE_NOTIFIER": "false",
            "OPENCLAW_CONFIG_PATH": f"{SETTINGS_DIR}/{_CONFIG}",
            "OPENCLAW_CONFIG_READONLY": "1",
            "OPENCLAW_DISABLE_BONJOUR": "1",
            "OPENCLAW_GATEWAY_TOKEN": inputs.local_token,
            "OPENCLAW_NO_AUTO_UPDATE": "1",
            "OPENCLAW_NO_RESPAWN": "1",
            "OPENCLAW_OFFLINE": "1",
            # Otherwise the launcher starts a second Node only to move that cache, and stays as its parent.
            "OPENCLAW_PACKAGED_COMPILE_CACHE_RESPAWNED": "1",
            # Otherwise OpenClaw fetches attachments without the proxy, and the sandbox has no DNS.
            "OPENCLAW_PROXY_ACTIVE": "1",
            "OPENCLAW_STATE_DIR": config.STATE_DIR,
            **tools.GIT_CA_ENV,
            **model.render_env(inputs),
        },
        mounts=mounts,
        settings={
            _CONFIG: json.dumps(config.render(inputs), indent=2),
            **{name: Path(__file__).with_name(name).read_text() for name in _SCRIPTS},
            runs.GROUPS_FILE: runs.render_groups(inputs.channels),
            "pinned-version": runtime.PINNED_VERSION,
            "mcp-server.sh": tools.render_mcp_launcher(inputs),
            **bundled_plugins.read_files(),
            **model.render_manifest(inputs),
            **{
                f"pair-{channel_id}.mjs": script.read_text()
                for channel_id in list_channel_ids([*inputs.channels, *inputs.idle_channels])
                if (script := get_mappings()[channel_id].pairing_script)
            },
        },
        hot_reloaded=frozenset({_CONFIG, runs.GROUPS_FILE}),
        webhooks={
            key: hook for key in inputs.channels if (hook := get_mappings()[key].get_webhook(split_account(key)[1]))
        },
    )
