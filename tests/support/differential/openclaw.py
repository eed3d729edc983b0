"""A rich install of OpenClaw as the releases of February 2026 kept it: older keys, and JSON files for its state."""

import json
import subprocess
import time
import uuid
from datetime import UTC, datetime

from tests.support.agents.bare_openclaw import openclaw
from tests.support.differential.install import (
    FALLBACK,
    FALLBACK_URL,
    FAMILY,
    MCP_URL,
    MEMBER,
    MEMORY,
    OLD_WORDS,
    PERSONA,
    PRIMARY,
    REMINDER,
    Install,
)
from tests.support.harness import old_openclaw
from tests.support.harness.world import OWNER

GATEWAY_TOKEN = "a-gateway-token-1234"
BOOT_SECONDS = 180


class OpenClawInstall(Install):
    """The second bot is another Telegram account, bound to an agent with a model of its own."""

    name = "openclaw"
    colleague, outsider = 44, OWNER
    second_model = FALLBACK

    def __init__(self, world):
        super().__init__(world, world.new_bot())
        world.canaries.append(GATEWAY_TOKEN)

    def create(self):
        self._write(self.folder)

    def copy_to(self, folder):
        """The pinned OpenClaw starts on these files only once its own doctor has migrated them."""
        # The files name their own folder, so they are written anew.
        self._write(folder)
        home = folder.with_name("doctor-home")
        home.mkdir()
        _, variables = self.build_command(folder, home)
        command = [*openclaw(), "doctor", "--fix", "--non-interactive"]
        subprocess.run(command, env=variables, cwd=home, stdin=subprocess.DEVNULL, check=True, timeout=300)

    def build_command(self, folder, home):
        return [*openclaw(), "gateway"], {
            **self.world.internet.environment,
            "HOME": str(home),
            "TMPDIR": str(home),
            "OPENCLAW_STATE_DIR": str(folder),
            "PATH": "/usr/bin:/bin",
            "NODE_EXTRA_CA_CERTS": str(self.world.internet.ca_file),
            **dict.fromkeys(("OPENCLAW_NO_AUTO_UPDATE", "OPENCLAW_NO_RESPAWN", "OPENCLAW_OFFLINE"), "1"),
        }

    def wait_connected(self):
        for bot in self.bots.values():
            bot.wait_polling(BOOT_SECONDS)

    def format_tool_call(self, title):
        return f"tool: tool_call {json.dumps({'id': 'notes__read_note', 'args': {'title': title}})}"

    def _write(self, folder):
        write, now = old_openclaw.Install(folder.parent, folder.name).write, int(time.time() * 1000)
        profile = {"type": "api_key", "provider": "anthropic", "key": self.providers[PRIMARY].key}
        write("openclaw.json", self._build_config(folder))
        write(".env", f"LAB_KEY={self.providers[FALLBACK].key}\n")
        write("agents/main/agent/auth-profiles.json", {"version": 1, "profiles": {"anthropic:default": profile}})
        write("workspace/SOUL.md", PERSONA)
        write("workspace/MEMORY.md", MEMORY)
        write("workspace-work/SOUL.md", "Be brief.")
        write("cron/jobs.json", {"version": 1, "jobs": [_build_reminder(now)]})
        session = str(uuid.uuid4())
        transcript = write(f"agents/main/sessions/{session}.jsonl", _format_transcript(session, folder, now))
        entry = {"sessionId": session, "updatedAt": now, "sessionFile": str(transcript), "chatType": "direct"}
        route = {"lastChannel": "telegram", "lastTo": f"telegram:{OWNER}", "lastAccountId": "default"}
        write("agents/main/sessions/sessions.json", {"agent:main:main": entry | route})

    def _build_config(self, folder):
        first, second = self.bots.values()
        lab = {"baseUrl": FALLBACK_URL, "api": "openai-completions", "apiKey": "${LAB_KEY}"}
        accounts = {
            "default": {
                "botToken": first.token,
                "allowFrom": [OWNER],
                "groups": {FAMILY: {"requireMention": True, "allowFrom": [OWNER, MEMBER]}},
            },
            "work": {"botToken": second.token, "allowFrom": [self.colleague]},
        }
        policies = {"dmPolicy": "allowlist", "groupPolicy": "allowlist", "streamMode": "off"}
        return {
            "meta": {"lastTouchedVersion": "2026.2.15", "lastTouchedAt": "2026-02-16T09:00:00.000Z"},
            "auth": {"profiles": {"anthropic:default": {"provider": "anthropic", "mode": "api_key"}}},
            "models": {"providers": {"lab": lab | {"models": [{"id": FALLBACK, "name": "Lab"}]}}},
            "agents": {
                "defaults": {
                    "workspace": str(folder / "workspace"),
                    "model": {"primary": f"anthropic/{PRIMARY}", "fallbacks": [f"lab/{FALLBACK}"]},
                    "memorySearch": {"enabled": False},
                },
                "list": [
                    {"id": "main", "default": True},
                    {"id": "work", "workspace": str(folder / "workspace-work"), "model": f"lab/{FALLBACK}"},
                ],
            },
            "bindings": [{"agentId": "work", "match": {"channel": "telegram", "accountId": "work"}}],
            "channels": {"telegram": {"enabled": True, "accounts": {k: policies | v for k, v in accounts.items()}}},
            "commands": {"native": "auto", "ownerDisplay": "raw"},
            "session": {"idleMinutes": 1440},
            "gateway": {
                "mode": "local",
                "bind": "loopback",
                "auth": {"mode": "token", "token": GATEWAY_TOKEN},
                "tailscale": {"mode": "off", "resetOnExit": False},
            },
            "logging": {"file": str(folder / "logs/openclaw.log")},
            "discovery": {"mdns": {"mode": "off"}},
            "update": {"checkOnStart": False},
            # These two are of a later date. Without the second, a start puts off an overdue reminder for minutes.
            "mcp": {
                "servers": {
                    "notes": {
                        "url": MCP_URL,
                        "transport": "streamable-http",
                        "headers": {"Authorization": f"Bearer {self.notes.key}"},
                    }
                }
            },
            "cron": {"skipMissedJobs": True},
        }


def _build_reminder(now):
    return {
        "id": str(uuid.uuid4()),
        "agentId": "main",
        "name": "tea",
        "enabled": True,
        "createdAtMs": now,
        "updatedAtMs": now,
        "schedule": {"kind": "every", "everyMs": 60_000, "anchorMs": now},
        "sessionTarget": "isolated",
        "wakeMode": "now",
        "payload": {"kind": "agentTurn", "message": f"say: {REMINDER}"},
        "delivery": {"mode": "announce", "channel": "telegram", "to": str(OWNER)},
        "state": {"nextRunAtMs": now + 60_000},
    }


def _format_transcript(session, folder, now):
    stamp = {"timestamp": datetime.fromtimestamp(now / 1000, UTC).isoformat()}
    counts = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
    told = {"role": "user", "content": [{"type": "text", "text": f"The words are {' and '.join(OLD_WORDS)}."}]}
    noted = {
        "role": "assistant",
        "content": [{"type": "text", "text": "Noted."}],
        **{"api": "anthropic-messages", "provider": "anthropic", "model": PRIMARY, "stopReason": "stop"},
        "usage": counts | {"totalTokens": 0, "cost": counts | {"total": 0}},
    }
    lines = [
        {"type": "session", "version": 3, "id": session, "cwd": str(folder / "workspace")},
        {"type": "message", "id": "0000000a", "parentId": None, "message": told | {"timestamp": now}},
        {"type": "message", "id": "0000000b", "parentId": "0000000a", "message": noted | {"timestamp": now}},
    ]
    return "".join(f"{json.dumps(line | stamp)}\n" for line in lines)
