from pathlib import Path

from portside.agents.openclaw.patches._editing import rewrite, scripts

_INVITER = "params.room.getMember(params.selfUserId)?.events.member?.getSender()"
_ADMITTED = 'accountConfig.dm?.allowFrom?.some((id) => id === "*" || id === _inviteEvent?.sender)'


def apply(folder: Path) -> None:
    """It can accept invites by room, and not by who sent them. For a waiting invite it names itself as sender."""
    files = scripts(folder)
    rewrite(files, r"const onInvite = \(roomId, _inviteEvent\) => \{", rf"\g<0> if (!{_ADMITTED}) return;")
    rewrite(
        files,
        r'if \(membership === "invite"\) \{(?=\s*params\.emitter\.emit\("room\.invite")',
        rf"\g<0> raw.sender = {_INVITER} ?? raw.sender;",
    )
