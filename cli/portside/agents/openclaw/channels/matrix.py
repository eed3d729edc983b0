from collections.abc import Mapping
from pathlib import Path
from typing import Any

from portside.agents.openclaw.channels import ChannelMapping, _mending

_INVITER = "params.room.getMember(params.selfUserId)?.events.member?.getSender()"
_ADMITTED = 'accountConfig.dm?.allowFrom?.some((id) => id === "*" || id === _inviteEvent?.sender)'


class Matrix(ChannelMapping):
    key = "matrix"
    allowlist = "allowedUsers"
    paths = (".openclaw/matrix", ".openclaw/credentials/matrix*")

    def render(self, values: Mapping[str, str]) -> dict[str, Any]:
        allowed = self.allowed(values)
        return {
            # The plugin ignores proxy variables, so this is an alias on the sandbox's loopback.
            "homeserver": values["homeserver"],
            "network": {"dangerouslyAllowPrivateNetwork": True},
            "accessToken": values["accessToken"],
            # After a 401 it never syncs again, and a change restarts it. `name` would rename the bot's account.
            "deviceName": f"portside-{values['edition']}",
            "encryption": False,
            "autoJoin": "always",
            # An introduction hands the room's history to the model, whoever wrote it.
            "joinIntro": False,
            "dm": {"policy": self.direct_messages(values)["dmPolicy"], "allowFrom": allowed},
            "groupPolicy": "allowlist" if allowed else "disabled",
            "groupAllowFrom": allowed,
            "groups": {"*": {"requireMention": True}},
        }

    def adapt(self, folder: Path) -> None:
        """It can accept invites by room, and not by who sent them. For a waiting invite it names itself as sender."""
        scripts = _mending.scripts(folder)
        _mending.rewrite(
            scripts, r"const onInvite = \(roomId, _inviteEvent\) => \{", rf"\g<0> if (!{_ADMITTED}) return;"
        )
        _mending.rewrite(
            scripts,
            r'if \(membership === "invite"\) \{(?=\s*params\.emitter\.emit\("room\.invite")',
            rf"\g<0> raw.sender = {_INVITER} ?? raw.sender;",
        )


MAPPING = Matrix()
