"""Made-up objects with every field filled, and the checked-in JSON that they must match.

The files in data/ are what released versions store and send. Nothing regenerates them. Add a new key by hand, and
never rename or remove one. A file that is named for a release never changes.
"""

import json
from dataclasses import MISSING, fields, is_dataclass, replace
from pathlib import Path

from portside.domain.budget import Budget, DaySpent, Spent
from portside.domain.events import ProxyEvent
from portside.domain.lifecycle import State
from portside.domain.limits import LimitBreach, ResourceLimits
from portside.domain.logins import LoginService, Tokens
from portside.domain.mcp import McpServer
from portside.domain.model import ModelChoice, ModelFacts, Price
from portside.domain.sandbox import (
    BotIdentity,
    EngineConfig,
    EngineMove,
    EngineTarget,
    HostEnvironment,
    HostQuestion,
    Invite,
    OnboardingSession,
    Sandbox,
    SandboxRecord,
    Share,
    Snapshot,
    ToolKey,
    UpgradeJob,
)
from portside.egress.guard_rules import CallRule, ChatAccess, FieldRule, FlagRule, Guard, ProviderQuery
from portside.egress.policy import (
    HostRule,
    InviteMatch,
    InviteWatch,
    ModelServer,
    ProxyCredential,
    ProxyLogin,
    ProxyPolicy,
    ProxyRefreshToken,
    Slot,
    UpdateFeed,
)
from portside.net.proxy_settings import ProxySettings
from portside.plan.manifest import GroupFields, MessageFields
from portside.plan.types import ChannelSetting, CredentialBinding, GroupRule, Plan, PlannedChannel, hash_text
from portside.supervisor.protocol import SupervisorStatus


def golden(name):
    return json.loads((Path(__file__).with_name("data") / f"{name}.json").read_text())


def assert_golden(name, found):
    assert json.loads(json.dumps(found)) == golden(name)


def find_unfilled(root):
    """Return the fields that have their default in every object of their class under `root`."""
    declared, filled, pending = set(), set(), [root]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | tuple):
            pending += value.values() if isinstance(value, dict) else value
        for field in fields(value) if is_dataclass(value) else ():
            name, held = f"{type(value).__name__}.{field.name}", getattr(value, field.name)
            declared.add(name)
            if held != (field.default if field.default_factory is MISSING else field.default_factory()):
                filled.add(name)
            pending.append(held)
    return declared - filled


SECRETS = ("fake-bot-token", "fake-model-key", "fake-tool-key", "fake-preset-key")
BOT_HASH, MODEL_HASH, TOOL_HASH, PRESET_HASH = map(hash_text, SECRETS)

ALLOWED = ChannelSetting("allowedIds", "TELEGRAM_ALLOWED_IDS", "42")
RULES = (GroupRule("-1001", ("43",), False), GroupRule("*"))
CHANNELS = (
    PlannedChannel(
        "telegram", "token-paste", True, False, (ALLOWED,), (CredentialBinding("TELEGRAM_BOT_TOKEN", BOT_HASH),), RULES
    ),
    PlannedChannel("discord", "token-paste", False, True, (), (CredentialBinding("DISCORD_BOT_TOKEN", None, False),)),
)
PLAN = Plan("ada", "openclaw", "rebuild", CHANNELS)
FACTS = ModelFacts(8000, 2000, True, False, True, Price(1.5, 2.5, 0.25, 0.75), "vllm")
SNAPSHOT = Snapshot(3, "1.0.0", "2026-01-02T03:04:05Z", ("state/*",), "5" * 64, 2)
PLACEMENT = EngineConfig({"namespace": "fake-namespace"}, "registry.example/fake:1", "fake-gap")
RECORD = SandboxRecord(
    state=State.BUILT,
    running=True,
    autostart=True,
    agent_version="2.0.0",
    first_version="1.0.0",
    model=ModelChoice("openai", "fake-model", "https://model.example/v1", MODEL_HASH, True, 4000, FACTS, 1000.5),
    further_models=(ModelChoice("ollama", "fake-fallback", endpoint="ollama", role="fallback"),),
    bots={"telegram": BotIdentity("00112233aabbccdd", "7000000001", "@fake_bot", True)},
    allowed_hosts=("allowed.example",),
    denied_hosts=("*.denied.example",),
    host_env=HostEnvironment("1" * 64, "direct.example", "/fake/ca.pem", "Asia/Tokyo"),
    ca_hash="2" * 64,
    overrides_hash="3" * 64,
    snapshots=(SNAPSHOT,),
    pending_deletions=("fake/leftover",),
    network="open",
    private_hosts=("nas.local:5000",),
    tool_keys=(
        ToolKey("FAKE_KEY", TOOL_HASH, "", "api.example", "X-Key"),
        ToolKey("GH_TOKEN", PRESET_HASH, "github"),
        ToolKey("FAKE_KEY", TOOL_HASH, host="query.example", query="key", read_only=True),
        ToolKey("FAKE_KEY", TOOL_HASH, host="nas.local:5000", field="secret", private=True, plain_http=True),
    ),
    mcp_servers=(
        McpServer("remote", "https://api.example/mcp", keys=("FAKE_KEY",), header="X-Key", own_keys=("FAKE_KEY",)),
        McpServer("older", "https://query.example/sse", keys=("FAKE_KEY",), query="key", transport="sse"),
        McpServer("local", command=("fake-server", "--stdio")),
    ),
    packages=("jq",),
    package_set="packages-x86_64-0123456789ab-ba9876543210",
    browser=True,
    budget=Budget(1.5, 20.5, 1000, 30000),
    limits=ResourceLimits(4 << 30, 1.5, 500, 10 << 30),
    shares=(Share("/fake/photos", "photos", True, False), Share("/fake/notes", "notes", False, True)),
    invites=(Invite("telegram", "4" * 64, 2000.5, GroupRule("", ("43",), True)),),
    host_questions=(HostQuestion("asked.example", "5" * 64, 2000.5, ("telegram",), True),),
    engine_config=PLACEMENT,
    began_empty=True,
)
MOVE = EngineMove(EngineTarget("bubblewrap"), EngineTarget("kubernetes", PLACEMENT))
JOB = UpgradeJob("rollback", "trying", SNAPSHOT, Plan("ada", "openclaw"), SandboxRecord(), MOVE, True)
SESSION = OnboardingSession(replace(PLAN, workflow="onboard", channels=CHANNELS[:1]), ("fake-step",), ("no-start",))
SANDBOX = Sandbox("0123456789ab", "ada", "openclaw", "kubernetes", SESSION, PLAN, RECORD, JOB, 1)

EVENT = ProxyEvent(
    "group", "chat.example", 8443, "telegram", 403, "-1001", 2, 1000.5, "A fake remedy.", "42", "fake-model"
)
INVITE_MATCH = InviteMatch("telegram", 2000.5, "A fake message.", True)
MESSAGE_FIELDS = MessageFields(
    "result.*", ("message",), "from.id", "text", ("update_id",), {"t": "NONE"}, True, "lines"
)
QUESTION = ProviderQuery("https://chat.example/{0}", "result.status", ("member",), "Bot fake", True)
FLAG = FlagRule("flags", 4, "content", ("embeds",))
CALL = CallRule(
    "/send", ("POST",), "A refusal.", "A remedy.", True, (QUESTION,), "{}", True, "fields", "to", {"a": "1"}, (FLAG,)
)
GUARD = Guard(
    owner="telegram",
    hosts=("chat.example",),
    port=8443,
    strict=False,
    calls=(CALL, CallRule("/always", always=True, follow=True)),
    fields=(FieldRule("url", "A reason.", "allowed.*"),),
    json_fields=("markup",),
    text_fields=("payload",),
    opaque="data.*",
    headers=("authorization",),
    parameters=("key",),
    placeholders=("fake-placeholder",),
    keyless=True,
    token_field="access_token",
    token_path="/token",
    sealed=False,
    status=400,
    error_template='{"fake": "MESSAGE"}',
)
SLOT = Slot("chat.example", "frame", "d.token", 8443, False, {"op": (2, "six")}, "/at/*", "fake-scope", "api-key")
SLOT = replace(SLOT, read_only=True, read_protocol="git")
GROUPS = GroupFields("result", ("message",), "id", "type", ("group",), "from", ("text",), "old", ("left",), "next")
ACCESS = ChatAccess("telegram", "[0-9]+", "-.+", "@.+", ProviderQuery("/id", "id"), QUESTION, ("42",), "any", True)
SERVICE = LoginService("Fake", "client", "/token", "/code", "/poll", "/page", "/back", ("/chat",), ("id",), "x-id", "")
POLICY = ProxyPolicy(
    ca_pem="fake-authority",
    rules=(HostRule("user", "allowed.example", (80, 8443), True, True),),
    credentials=(
        ProxyCredential("telegram", "fake-placeholder", "fake-secret", (SLOT,), (4004, "invalid_auth"), "code"),
    ),
    denied=("*.denied.example",),
    aliases={"model": "https://model.example"},
    proxy_settings=ProxySettings("http://proxy.example:3128", "direct.example", "fake-certificate"),
    watches=(InviteWatch("telegram", "4" * 64, 2000.5, "/updates", ("socket.example",), "42", MESSAGE_FIELDS, 8),),
    update_feeds=(UpdateFeed("telegram", "/inbox", GROUPS),),
    sandbox="ada",
    model_servers=(
        ModelServer("model", "model.example", 11434, True, "fake-model", True, 40.5, "fake", FACTS.price, True),
    ),
    guards=(GUARD,),
    chat_access=(replace(ACCESS, listed_groups=("-1001",), group_members=("43",)),),
    pinned_events=(EVENT,),
    logins=(ProxyLogin("model", "5" * 64, SERVICE, "renew", Tokens("access", "refresh", 1.5, 2.5, 3, True, ("old",))),),
    refresh_tokens=(ProxyRefreshToken("FAKE_KEY", TOOL_HASH, Tokens("", "refresh", 0.0, 0.0)),),
    timezone="Asia/Tokyo",
    budget=RECORD.budget,
    spent=(DaySpent("0a1b2c", "2026-01-02", Spent(0.5, 700)),),
)
REPORT = SupervisorStatus(
    7, "failed", 3, "A reason.", [], 1, "0.0.1", "/fake/cache", "A stall.", True, ["a"], ["b"], ["c"], True
)
REPORT = replace(REPORT, breach=LimitBreach("disk", 1024, 1000.5, True))
