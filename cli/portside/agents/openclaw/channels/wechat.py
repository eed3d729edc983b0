import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from portside.agents.openclaw.channels import ChannelMapping
from portside.errors import Failure
from portside.plan.values import split_ids
from portside.spec import ChannelHealth

_BLOCK = 'channels?.["openclaw-weixin"]'
_ADMITTED = f'config.{_BLOCK}?.allowFrom?.some((id) => id === "*" || id === full.from_user_id)'
_STALE = 'setStatus?.({ accountId, lastError: "WeChat rejected the bot token." })'
# Each is a file, a text in it, and what replaces that.
_MENDS = (
    # The plugin keeps its account in files that outlive a stop, and that no reload follows. The config has it instead.
    (
        "auth/accounts.js",
        "return listIndexedWeixinAccountIds();",
        f"return Object.keys(_cfg.{_BLOCK}?.accounts ?? {{}});",
    ),
    ("auth/accounts.js", "const accountData = loadWeixinAccount(id);", "const accountData = accountCfg;"),
    # Its allowlist is a file too. Empty, that admits everyone, and before it is read strangers get their slash commands
    # answered and their attachments fetched.
    ("monitor/monitor.js", "for (const full of list) {", f"for (const full of list) {{ if (!{_ADMITTED}) continue;"),
    ("messaging/process-message.js", "list.length === 0 || list.includes(id)", "true"),
    # After a stale token it would report no error, and refuse to use even a new one for an hour.
    ("monitor/monitor.js", "pauseSession(accountId);", f"{_STALE}; await sleep(600_000, abortSignal); continue;"),
    ("monitor/monitor.js", "lastEventAt: Date.now() }", "lastEventAt: Date.now(), lastError: null }"),
)


class WeChat(ChannelMapping):
    key = "openclaw-weixin"
    allowlist = "allowedIds"
    paths = (
        ".openclaw/openclaw-weixin",
        ".openclaw/credentials/openclaw-weixin*",
        ".openclaw/media/inbound/openclaw-weixin*",
    )

    def render(self, values: Mapping[str, str]) -> dict[str, Any]:
        # It names the files of the account's cursor, so it is spelt as the plugin's own login would.
        name = re.sub(r"[^a-z0-9_-]+", "-", values["accountId"].lower()).strip("-_")[:64] or "default"
        # A new name restarts the channel, which is asleep if its last token went stale.
        account = {"token": values["botToken"], "baseUrl": values["baseUrl"], "name": f"portside-{values['edition']}"}
        return {"accounts": {name: account}, "allowFrom": self.allowed(values)}

    def allowed(self, values: Mapping[str, str]) -> list[str]:
        return split_ids(f"{values['userId']},{values[self.allowlist]}")

    def adapt(self, folder: Path) -> None:
        plugin = folder / "extension"
        for name, old, new in _MENDS:
            file = plugin / "dist/src" / name
            if (text := file.read_text()).count(old) != 1:
                raise Failure(f"The WeChat plugin's {name} is not the one that Portside pins.", "Install it again.")
            file.write_text(text.replace(old, new))
        # OpenClaw would prefer the TypeScript sources of a bundled plugin, which are not mended.
        shutil.rmtree(plugin / "src")
        (plugin / "index.ts").unlink()
        package = json.loads((plugin / "package.json").read_text())
        package["openclaw"]["extensions"] = package["openclaw"]["runtimeExtensions"]
        (plugin / "package.json").write_text(json.dumps(package))

    def health(self, account: Mapping[str, Any]) -> ChannelHealth:
        """The plugin never sets `connected`."""
        return super().health({**account, "connected": not account.get("lastError")})


MAPPING = WeChat()
