"""Hermes's config, variables and records, in any shape."""

from functools import partial

from portside.legacy.importers.hermes import IMPORTER
from tests.fuzz import installs, shapes

CHANNELS = {
    ".env": {
        "TELEGRAM_BOT_TOKEN": "7001:token-of-the-old-bot",
        "TELEGRAM_ALLOWED_USERS": "1,2",
        "TELEGRAM_HOME_CHANNEL": "2",
        "SLACK_BOT_TOKEN": "xoxb-1,xoxb-2",
        "DISCORD_BOT_TOKEN": "${TELEGRAM_HOME_CHANNEL}",
        "WEIXIN_ACCOUNT_ID": "w",
        "WHATSAPP_ENABLED": "true",
        "SIGNAL_ACCOUNT": "+15550100199",
    },
    "config.yaml": {
        "telegram": {"allow_from": [1, "2"], "require_mention": True},
        "platforms": {
            "matrix": {"enabled": True, "token": "token-of-matrix", "extra": {"homeserver": "https://m.test"}},
            "weixin": {"extra": {"dm_policy": "allowlist", "account_id": "w"}},
            "teams": {"client_id": "a", "port": 1},
            "google_chat": {"service_account_json": "key.json", "http_events_audience": "1"},
            "pigeon": {"loft": "north"},
        },
    },
    "gateway.json": {"platforms": {"slack": {"enabled": False}}},
    "pairing/telegram-approved.json": {"7": {}},
    "weixin/accounts/w.json": {"token": "token-of-wechat", "user_id": "me"},
}
SETTINGS = {
    ".env": {"OPENROUTER_API_KEY": "sk-or-key-of-the-model", "FIRECRAWL_API_KEY": "fc-key-of-a-tool"},
    "config.yaml": {
        "model": {"default": "m", "provider": "custom:own", "context_length": 128000},
        "custom_providers": [{"name": "own", "base_url": "https://a.test/v1", "key_env": "A"}],
        "terminal": {"backend": "local", "cwd": "~/work"},
        "mcp_servers": {"s": {"args": ["--token", "${FIRECRAWL_API_KEY}"], "env": {"B": "b"}}},
        "auxiliary": {"vision": {"provider": "x"}},
        "onboarding": {"seen": True},
    },
    "auth.json": {
        "providers": {"nous": {}},
        "credential_pool": {"custom:own": [{"auth_type": "api_key", "access_token": "pooled-key", "priority": 1}]},
    },
    "cron/jobs.json": {"jobs": [{"provider": "x", "workdir": "~/work", "script": "/a/b"}]},
    "sessions/sessions.json": {"chat": {"model_override": "m"}},
}
SEEDS = shapes.seeds(CHANNELS, SETTINGS)

mutate = shapes.mutator(SEEDS, "legacy/importers/hermes")
feed = partial(installs.feed, IMPORTER, ".hermes", CHANNELS | SETTINGS)
