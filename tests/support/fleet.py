"""Fleet files for tests, and the secrets that they name."""

import hashlib
import json
import re
from functools import cache

import yaml

from portside import channels
from tests.support.standins.googlechat import GoogleChat

MODEL = {"provider": "openai", "model": "gpt-5-mini"}
SETTINGS = {
    "telegram": {"allowedIds": [42, 43], "requireMention": False, "groups": {-1001234567890: {"members": "*"}}},
    "telegram:work": {"allowedIds": 42, "stopped": True, "groups": {"*": {"mention": False}}},
    "discord": {"userId": [123456789012345678], "serverId": [223456789012345678]},
    "slack": {"allowedUsers": ["U01ABCDEFGH"], "allowedChannels": ["C01ABCDEFGH"]},
    "matrix": {"homeserver": "https://matrix.example", "allowedUsers": ["@me:matrix.example"]},
    "whatsapp": {"mode": "bot", "allowedIds": ["+4915112345678"]},
    "wechat": {"accountId": "a1b2c3-im-bot", "userId": "me@im.wechat"},
    "feishu": {"appId": "cli_a1b2c3d4e5f60718", "domain": "lark", "allowedUsers": []},
    "qq": {"appId": 102012345, "allowedUsers": []},
    "wecom": {"botId": "aibAbCdEfGh12345678", "allowedUsers": ["me"]},
    "dingtalk": {"clientId": "dingabcdefgh12345678", "allowedUsers": ["0123"]},
    "teams": {
        "appId": "11111111-2222-3333-4444-555555555555",
        "tenantId": "21111111-2222-3333-4444-555555555555",
        "allowedUsers": ["31111111-2222-3333-4444-555555555555"],
        "webhookPort": 4001,
    },
    "googlechat": {"audience": "https://bot.example/googlechat", "allowFrom": ["users/123456789012345678901"]},
}


def write(user, sandboxes, **rest):
    path = user.folder / "fleet.yaml"
    path.write_text(yaml.safe_dump({"sandboxes": sandboxes, **rest}, sort_keys=False))
    return path


@cache
def _make_key_file():
    return json.dumps(GoogleChat().key_file())


def make_secret(variable):
    """Return a well-formed secret that depends only on the variable."""
    digest = hashlib.sha256(variable.encode()).hexdigest()
    number = int(digest[:7], 16) + 10**9
    if "SERVICE_ACCOUNT" in variable:
        return _make_key_file()
    forms = {
        "TELEGRAM": f"{number}:A{digest[:34]}",
        "DISCORD": f"MTIzNDU2Nzg5MDEyMzQ1Njc4.G{digest[:5]}.{digest[:38]}",
        "SLACK_BOT": f"xoxb-{number}-{number}-{digest[:24]}",
        "SLACK_APP": f"xapp-1-A01ABCDEFGH-{number}-{digest}",
        "MATRIX": f"syt_{digest[:40]}",
        "OPENAI": f"sk-proj-{digest}",
        "ANTHROPIC": f"sk-ant-api03-{digest}",
        "WECOM": digest[:43],
        "DINGTALK": digest,
    }
    return next((form for name, form in forms.items() if name in variable), digest[:32])


def make_secrets(name, entry):
    """Return a value for each variable that the entry of a sandbox may need, under its default name."""
    variables = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", *entry.get("toolKeys", ())]
    variables += [key for server in entry.get("mcp", {}).values() for key in server.get("keys", ())]
    for manifest in map(channels.get_manifest, entry.get("channels", ())):
        variables += map(manifest.get_variable, manifest.secrets)
    own = [f"{name.upper()}__{variable}" for variable in variables]
    return {variable: make_secret(variable) for variable in (*own, *re.findall(r"\b[A-Z]+__\w+", str(entry)))}
