"""Makes the Matrix plugin accept invites only from admitted users. By itself it filters them only by room."""

from pathlib import Path

from portside.agents.openclaw.patches._editing import rewrite

_INVITER = "params.room.getMember(params.selfUserId)?.events.member?.getSender()"
_ADMITTED = 'accountConfig.dm?.allowFrom?.some((id) => id === "*" || id === _inviteEvent?.sender)'


def apply(folder: Path) -> None:
    files = [path for path in (folder / "extension" / "dist").rglob("*") if path.suffix in (".js", ".mjs", ".cjs")]
    rewrite(files, r"const onInvite = \(roomId, _inviteEvent\) => \{", rf"\g<0> if (!{_ADMITTED}) return;")
    # The plugin names the bot itself as the sender of an invite that was waiting when it started.
    rewrite(
        files,
        r'if \(membership === "invite"\) \{(?=\s*params\.emitter\.emit\("room\.invite")',
        rf"\g<0> raw.sender = {_INVITER} ?? raw.sender;",
    )
