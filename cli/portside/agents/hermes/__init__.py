"""Hermes: a Python gateway with a YAML config and a .env, which it reads when it starts."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from portside.agents.base import Agent
from portside.agents.hermes import runtime, web_ui
from portside.agents.hermes.channels import mappings
from portside.spec import RUNS_VIEW, SETTINGS, ChannelHealth, Launch, Outcome, Setup

if TYPE_CHECKING:
    from portside.agents.cache import Cache

_GUEST = Path(__file__).with_name("guest")
_EDITIONS = "editions.json"


def _guest(name: str) -> tuple[str, ...]:
    return (runtime.PYTHON, "-IB", f"{runtime.GUEST}/{name}.py")


def _extras(channels: Collection[str]) -> list[str]:
    return sorted({mappings()[channel_id].extra for channel_id in channels} - {""})


class Hermes(Agent):
    id = "hermes"
    name = "Hermes"
    pinned_version = runtime.PINNED
    memory_mb = 500
    disk_mb = 500
    overrides_file = "overrides.yaml"
    # Without the mark of a clean shutdown, Hermes takes up the last conversation unprompted.
    snapshot_paths = (".hermes/*.db", ".hermes/*.db-*", ".hermes/sessions", ".hermes/cron", ".hermes/.clean_shutdown")
    # Attachments are in .hermes/cache too, and conversations refer to them.
    disposable_paths = (
        ".cache",
        ".npm/_cacache",
        ".npm/_logs",
        ".hermes/logs",
        ".hermes/cache/web",
        ".hermes/cache/vision",
        ".hermes/gateway.pid",
        ".hermes/gateway.lock",
        ".hermes/gateway_state.json",
        ".hermes/processes.json",
        ".hermes/*_cache.json",
        ".hermes/.skills_prompt_snapshot.json",
    )
    web_ui = web_ui.WEB_UI
    validate_command = _guest("validate")

    def __init__(self) -> None:
        self.channels = mappings().keys()

    def installed(self, cache: "Cache", version: str, channels: Collection[str]) -> bool:
        return runtime.installed(cache.root, version, [runtime.TOOLS, *_extras(channels)])

    def can_run(self, cache: "Cache", version: str, channels: Collection[str]) -> bool:
        return runtime.installed(cache.root, version, _extras(channels))

    def install(self, cache: "Cache", version: str, channels: Collection[str]) -> None:
        from portside.agents.hermes import installer

        installer.install(cache, version, _extras(channels))

    def mounts(self, root: Path, version: str, channels: Collection[str]) -> Mapping[str, Path]:
        return runtime.mounts(root, version, _extras(channels))

    def channels_with_plugins(self, version: str, channels: Collection[str]) -> list[str]:
        return [channel_id for channel_id in channels if mappings()[channel_id].extra]

    def adopted(self, root: Path, version: str) -> tuple[Path, ...]:
        from portside.agents.hermes import source

        return source.folders(root, version)

    def adopt(self, cache: "Cache", path: Path) -> str:
        from portside.agents.hermes import source

        return source.adopt(cache, path)

    def read_overrides(self, text: str) -> Mapping[str, Any]:
        from portside.plan.documents import parse_yaml

        overrides = parse_yaml(text, aliases=False)
        if overrides is None:
            return {}
        if not isinstance(overrides, dict) or not all(isinstance(key, str) for key in overrides):
            raise ValueError("it is not a mapping of `name: value`")
        return overrides

    def ignored_overrides(self, overrides: Mapping[str, Any]) -> list[str]:
        from portside.agents.hermes import config

        return config.ignored(overrides)

    def render(self, setup: Setup) -> Launch:
        import yaml

        from portside.agents.hermes import config

        active = [(mappings()[channel_id], values) for channel_id, values in setup.channels.items()]
        variables = config.variables(setup)
        order = {
            "owned": config.owned_prefixes(),
            # /sethome may move a home channel.
            "pinned": ["HERMES_HOME", "HERMES_MANAGED_DIR", *(name for name in variables if "_HOME_" not in name)],
            "tool_keys": list(setup.tool_keys),
            "platforms": [each.key for each, _ in active],
            "mends": [name for each, _ in active for name in each.mends],
            "runs": {"view": RUNS_VIEW, "channels": {each.key: channel for channel, each in mappings().items()}},
        }
        return Launch(
            command=(*_guest("start"), "hermes", "gateway", "run"),
            environment={
                **variables,
                "PATH": f"{runtime.FOLDER}/bin",
                "HERMES_DISABLE_LAZY_INSTALLS": "1",
                # Otherwise /restart leaves a helper behind, to start a gateway of its own.
                "HERMES_GATEWAY_EXTERNAL_SUPERVISOR": "1",
                # From the sixth start in two minutes it would sleep for up to five. The supervisor backs off itself.
                "HERMES_GATEWAY_MAX_STARTS": "0",
                "HERMES_HOME": config.STATE,
                # Read-only, and what is there wins over the agent's own config.yaml and .env.
                "HERMES_MANAGED_DIR": f"{SETTINGS}/hermes",
            },
            mounts=self.mounts(setup.cache, setup.version, setup.channels),
            home_files={path: text for each, values in active for path, text in each.home_files(values).items()},
            settings={
                "hermes/config.yaml": yaml.safe_dump(config.render(setup), sort_keys=False),
                "hermes/.env": config.dotenv(variables),
                "order.json": json.dumps(order),
                _EDITIONS: json.dumps({each.key: values["edition"] for each, values in active}),
                **{f"guest/{path.name}": path.read_text() for path in sorted(_GUEST.glob("*.py"))},
            },
            reloaded=frozenset({_EDITIONS}),
            webhooks={key: hook for key in setup.channels if (hook := mappings()[key].webhook)},
        )

    def health_command(self, patience: int) -> tuple[str, ...]:
        return (*_guest("health"), str(patience))

    def health(self, outcome: Outcome) -> Mapping[str, ChannelHealth] | None:
        try:
            platforms = json.loads(outcome.output)["platforms"]
            return {
                channel_id: ChannelHealth(state["state"] == "connected", str(state.get("error_message") or ""))
                for channel_id, mapping in mappings().items()
                if (state := platforms.get(mapping.key))
            }
        except (ValueError, LookupError, TypeError, AttributeError):
            return None

    def objections(self, outcome: Outcome) -> list[str]:
        if outcome.exit_code == 0:
            return []
        said = outcome.output.strip().splitlines() or outcome.errors.strip().splitlines()[-3:]
        return said or [f"exit code {outcome.exit_code}"]

    def channel_paths(self, channel_id: str) -> tuple[str, ...]:
        return mappings()[channel_id].paths if channel_id in self.channels else ()


AGENT = Hermes()
