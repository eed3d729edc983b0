"""OpenClaw's config and the files beside it, in any shape."""

from functools import partial

from portside.legacy.importers.openclaw import IMPORTER
from tests.fuzz import installs, shapes

GROUP = {"requireMention": False, "users": ["1"], "roles": ["2"], "allowFrom": ["3"], "enabled": True}
PROVIDER = {"baseUrl": "https://a.test/v1", "api": "openai-completions", "apiKey": "${A}", "models": [{"id": "m"}]}
CHANNELS = {
    "openclaw.json": {
        "channels": {
            "defaults": {"groupPolicy": "open"},
            "telegram": {"botToken": "$A", "allowFrom": ["tg:1", "accessGroup:g"], "groups": {"-1": GROUP}},
            "slack": {"accounts": {"work": {"appToken": "xapp-1-of-slack"}, "b": {}}, "channels": {"C1": GROUP}},
            "discord": {"tokenFile": "token", "dm": {"policy": "open"}, "guilds": {"1": GROUP}},
            "whatsapp": {"allowFrom": ["+15550100199"], "selfChatMode": True, "authDir": "keys"},
            "matrix": {"homeserver": "https://m.test", "userId": "@a:m.test", "rooms": {"!r:m.test": GROUP}},
            "msteams": {"appId": "a", "appPassword": {"source": "file", "id": "/a/0"}, "webhook": {"port": 1}},
            "googlechat": {"serviceAccount": {"type": "service_account"}, "audience": "1"},
            "pigeon": {"loft": "north", "token": "of-the-pigeon"},
        },
        "secrets": {"providers": {"default": {"path": "secrets.json"}}},
        "accessGroups": {"g": {"type": "message.senders", "members": {"*": ["4"]}}},
        "commands": {"ownerAllowFrom": ["telegram:1"]},
        "bindings": [{"agentId": "main", "match": {"channel": "slack", "accountId": "work"}}],
    },
    ".env": {"A": "7001:token-of-the-old-bot"},
    "secrets.json": {"a": ["password-of-teams"]},
    "keys/creds.json": {"me": {"id": "15550100199:1@s.whatsapp.net"}},
    "credentials/telegram-allowFrom.json": {"allowFrom": ["5"]},
    "openclaw-weixin/accounts.json": ["w"],
    "openclaw-weixin/accounts/w.json": {"token": "token-of-wechat", "userId": "me", "baseUrl": "https://w.test"},
}
SETTINGS = {
    "openclaw.json": {
        "$include": ["part.json5"],
        "env": {"vars": {"A": "key-of-the-model", "GITHUB_TOKEN": "ghp_of_a_tool"}},
        "models": {"providers": {"own": PROVIDER}},
        "auth": {"order": {"own": ["own:a"]}},
        "agents": {
            "defaults": {"model": {"primary": "own/m", "fallbacks": ["own/n"]}, "models": {"own/m": {"alias": "a"}}},
            "list": [{"id": "main", "workspace": "~/work", "agentDir": "agents/main/agent"}, {"id": "b"}],
        },
        "mcp": {"servers": {"s": {"command": "npx", "args": ["--token", "token-of-a-server"]}}},
        "tools": {"web": {"search": {"apiKey": "key-of-a-search"}}},
        "plugins": {"deny": ["slack"], "slots": {"memory": "none"}, "entries": {"p": {"enabled": True}}},
    },
    "part.json5": "// mine\n{session: {dmScope: 'main'}, channels: {telegram: {}},}",
    "agents/main/agent/auth-profiles.json": {"profiles": {"own:a": {"provider": "own", "type": "api_key", "key": "k"}}},
}
SEEDS = shapes.seeds(CHANNELS, SETTINGS)

mutate = shapes.mutator(SEEDS, "legacy/importers/openclaw")
feed = partial(installs.feed, IMPORTER, ".openclaw", CHANNELS | SETTINGS)
