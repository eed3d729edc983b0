"""Makes the WeCom plugin use the proxy, admit only the plan's people, report its state, reconnect, and log no text."""

import shutil
from pathlib import Path

from portside.agents.openclaw.patches._editing import rewrite

_SDK = "node_modules/@wecom/aibot-node-sdk/dist/index.cjs.js"
_MONITOR = "extension/dist/src/monitor.js"
_GROUPS = "extension/dist/src/group-policy.js"
_PROXIED_SOCKET = 'new WebSocket(this.wsUrl, { agent: new (require("https").Agent)({ proxyEnv: process.env }) })'
# The others need the `wecom_mcp` tool.
_KEPT_SKILLS = ("wecom-send-media", "wecom-send-template-card")

# A notice can take the bot's one connection just as the agent connects. Many takeovers in a minute mean a rival.
_RECONNECT = """
const report = (connected, lastError) => setStatus?.({ accountId: account.accountId, connected, lastError });
let takeovers = [];
wsClient.on("authenticated", () => report(true, null));
wsClient.on("disconnected", () => setStatus?.({ accountId: account.accountId, connected: false }));
wsClient.on("error", (error) => report(false, error.message));
wsClient.on("event.disconnected_event", () => {
    takeovers = [...takeovers.filter((time) => Date.now() - time < 60_000), Date.now()];
    const hasRival = takeovers.length > 5;
    wsClient.holdsUntil = hasRival ? 0 : Date.now() + 10_000;
    report(false, hasRival ? "Another program keeps taking this WeCom bot's connection." : null);
    setTimeout(() => cleanedUp || wsClient.connect(), hasRival ? 60_000 : 2000);
});
"""
# The heartbeat runs only while the socket is subscribed.
_HOLD_REPLY = """async sendReply(...given) {
    for (let waits = 0; !this.heartbeatTimer && waits < 100; waits++) await new Promise((go) => setTimeout(go, 100));
    return this.sendReplyNow(...given);
}
sendReplyNow(reqId,"""
# Each entry is a file, a pattern in that file, and its replacement.
_PATCHES = (
    # Portside enables a plugin by its channel's key.
    ("extension/openclaw.plugin.json", r'"id": "wecom-openclaw-plugin"', '"id": "wecom"'),
    ("extension/dist/index.js", r'id: "wecom-openclaw-plugin"', 'id: "wecom"'),
    # The tool would bring keys to the company's documents into the sandbox. OpenClaw refuses the hook anyway.
    ("extension/dist/index.js", r"api\.(registerTool|on)\(", r"false && \g<0>"),
    ("extension/openclaw.plugin.json", r'"wecom_mcp"', ""),
    (_SDK, r"new WebSocket\(this\.wsUrl, this\.wsOptions\)", _PROXIED_SOCKET),
    (_SDK, r"(?m)^ +sendReply\(reqId,", _HOLD_REPLY),
    # The plugin drops a reply unless the client says that it is connected.
    (_SDK, r"return this\.wsManager\.isConnected", r"\g<0> || Date.now() < this.holdsUntil"),
    (_MONITOR, r'wsClient\.on\("event\.disconnected_event", ', _RECONNECT + "false && ("),
    (
        "extension/dist/src/channel.js",
        r"running: runtime\?\.running \?\? false,",
        r"\g<0> connected: runtime?.connected,",
    ),
    # The plugin logs each message, before it checks the sender, and each reply, card and attachment's address.
    (_MONITOR, r"debug: \(message, \.\.\.args\) => \{", r"\g<0> return;"),
    (_MONITOR, r", payload=\$\{JSON\.stringify\(payload\)\}", ""),
    (_SDK, r"(logger\.warn\('Received [^']*):', JSON\.stringify\(frame\).*", r"\1');"),
    ("extension/dist/src/media-handler.js", r": url=\$\{(image|file)Url\}", ""),
    ("extension/dist/src/template-card-parser.js", r"\blog\?\.\(", r"false && \g<0>"),
    # The agent can write the pairing store, which would add to the allowlist.
    ("extension/dist/src/dm-policy.js", r"(const (?:old|new)StoreAllowFrom = )await", r"\1true ? [] : await"),
    # The plugin reads `groupAllowFrom` as groups and not as people, and admits everybody where a group lists nobody.
    (_GROUPS, r"wecomConfig\.groupAllowFrom \?\? \[\]", "Object.keys(wecomConfig.groups ?? {})"),
    (
        _GROUPS,
        r"if \(perGroupSenderAllowFrom\.length === 0\) \{\s*return true;",
        "if (perGroupSenderAllowFrom.length === 0 || groupConfig.enabled === false) { return false;",
    ),
)


def apply(folder: Path) -> None:
    for name, pattern, replacement in _PATCHES:
        rewrite([folder / name], pattern, replacement)
    for skill in (folder / "extension/skills").iterdir():
        if skill.name not in _KEPT_SKILLS:
            shutil.rmtree(skill)
