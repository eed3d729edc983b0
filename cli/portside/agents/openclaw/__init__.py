"""OpenClaw: a Node gateway with one JSON config, which it reloads while it runs."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from portside.agents.base import Agent
from portside.agents.openclaw import runtime, web_ui
from portside.agents.openclaw.channels import mappings
from portside.spec import HOME, SETTINGS, ChannelHealth, Launch, Outcome, Setup

if TYPE_CHECKING:
    from portside.agents.cache import Cache

_CONFIG = "openclaw.json"


class OpenClaw(Agent):
    id = "openclaw"
    name = "OpenClaw"
    pinned_version = runtime.PINNED
    memory_mb = 1500
    disk_mb = 1500
    overrides_file = "overrides.json"
    snapshot_paths = (".openclaw/state", ".openclaw/agents")
    disposable_paths = (
        ".cache",
        ".npm/_cacache",
        ".npm/_logs",
        ".openclaw/cache",
        ".openclaw/plugin-skills",
        ".openclaw/tmp",
    )
    web_ui = web_ui.WEB_UI
    validate_command = (runtime.NODE, runtime.ENTRY, "config", "validate", "--json")

    def __init__(self) -> None:
        self.channels = mappings().keys()

    def installed(self, cache: "Cache", version: str, channels: Collection[str]) -> bool:
        from portside.agents.openclaw import plugins

        core = all(folder.is_dir() for folder in runtime.mounts(cache.root, version).values())
        return core and all(plugins.installed(cache.root, version, each) for each in channels if plugins.needed(each))

    def install(self, cache: "Cache", version: str, channels: Collection[str]) -> None:
        from portside.agents.openclaw import installer, plugins

        installer.install(cache, version)
        for channel_id in filter(plugins.needed, channels):
            plugins.install(cache, version, channel_id)

    def mounts(self, root: Path, version: str, channels: Collection[str]) -> Mapping[str, Path]:
        from portside.agents.openclaw import plugins

        mounts = runtime.mounts(root, version)
        for channel_id in sorted(filter(plugins.needed, channels)):
            mounts |= plugins.mounts(root, version, channel_id)
        return mounts

    def channels_with_plugins(self, version: str, channels: Collection[str]) -> list[str]:
        from portside.agents.openclaw import plugins

        return list(filter(plugins.needed, channels))

    def read_overrides(self, text: str) -> Mapping[str, Any]:
        from portside.plan.documents import parse_json5

        overrides = parse_json5(text)
        if not isinstance(overrides, dict):
            raise ValueError("it is not an object in { }")
        return overrides

    def ignored_overrides(self, overrides: Mapping[str, Any]) -> list[str]:
        from portside.agents.openclaw import config

        return config.ignored(overrides)

    def render(self, setup: Setup) -> Launch:
        from portside.agents.openclaw import config, own_plugins, plugins, tools

        # A stopped channel's plugin stays mounted, so that stopping and starting it restart nothing.
        cached = [
            each for each in {*setup.channels, *setup.idle} if plugins.installed(setup.cache, setup.version, each)
        ]
        active = [(mappings()[channel_id], values) for channel_id, values in setup.channels.items()]
        return Launch(
            command=(runtime.NODE, runtime.ENTRY, "gateway"),
            environment={
                "PATH": f"{runtime.NODE_FOLDER}/bin:{runtime.FOLDER}/node_modules/.bin",
                "NODE_COMPILE_CACHE": f"{HOME}/.cache/node",
                "NPM_CONFIG_PREFIX": f"{HOME}/.local",
                "NPM_CONFIG_UPDATE_NOTIFIER": "false",
                "OPENCLAW_CONFIG_PATH": f"{SETTINGS}/{_CONFIG}",
                "OPENCLAW_CONFIG_READONLY": "1",
                "OPENCLAW_DISABLE_BONJOUR": "1",
                "OPENCLAW_GATEWAY_TOKEN": setup.local_token,
                "OPENCLAW_NO_AUTO_UPDATE": "1",
                "OPENCLAW_NO_RESPAWN": "1",
                "OPENCLAW_OFFLINE": "1",
                # Otherwise the launcher starts a second Node only to move that cache, and stays as its parent.
                "OPENCLAW_PACKAGED_COMPILE_CACHE_RESPAWNED": "1",
                # Otherwise it fetches attachments past the proxy, and the sandbox has no DNS.
                "OPENCLAW_PROXY_ACTIVE": "1",
                "OPENCLAW_STATE_DIR": config.STATE,
                **tools.GIT_TRUST,
            },
            mounts=self.mounts(setup.cache, setup.version, cached),
            home_files={path: text for each, values in active for path, text in each.home_files(values).items()},
            settings={
                _CONFIG: json.dumps(config.render(setup), indent=2),
                **{name: Path(__file__).with_name(name).read_text() for name in ("extend.mjs", "health.mjs")},
                "mcp-server.sh": tools.server_launcher(setup),
                **own_plugins.files(),
                **{
                    f"pair-{channel_id}.mjs": script.read_text()
                    for channel_id in (*setup.channels, *setup.idle)
                    if (script := mappings()[channel_id].pairing_script)
                },
            },
            reloaded=frozenset({_CONFIG}),
            webhooks={key: hook for key in setup.channels if (hook := mappings()[key].webhook)},
        )

    def health_command(self, patience: int) -> tuple[str, ...]:
        return (runtime.NODE, f"{SETTINGS}/health.mjs", str(patience))

    def health(self, outcome: Outcome) -> Mapping[str, ChannelHealth] | None:
        try:
            accounts = json.loads(outcome.output)["channelAccounts"]
            return {
                channel_id: mapping.health(accounts[mapping.key][0])
                for channel_id, mapping in mappings().items()
                if accounts.get(mapping.key)
            }
        except (ValueError, LookupError, TypeError, AttributeError):
            return None

    def objections(self, outcome: Outcome) -> list[str]:
        if outcome.exit_code == 0:
            return []
        try:
            return [f"{issue['path']}: {issue['message']}" for issue in json.loads(outcome.output)["issues"]]
        except (ValueError, LookupError, TypeError):
            return (outcome.errors or outcome.output).strip().splitlines()[-3:] or [f"exit code {outcome.exit_code}"]

    def pairing_command(self, channel_id: str, step: str) -> tuple[str, ...]:
        from portside.agents.openclaw import plugins

        # Outside the gateway, nothing else sends a library's plain `fetch` through the proxy.
        script = f"{SETTINGS}/pair-{channel_id}.mjs"
        return (runtime.NODE, "--use-env-proxy", script, plugins.extension(channel_id), step)

    def channel_paths(self, channel_id: str) -> tuple[str, ...]:
        return mappings()[channel_id].paths if channel_id in self.channels else ()


AGENT = OpenClaw()
