"""Makes the Matrix plugin accept invites only from admitted users, and encrypt with its WebAssembly library alone.

If encryption does not start, the plugin tells an encrypted room why it is silent.
"""

from pathlib import Path

from portside.agents.openclaw.patches._editing import rewrite

_INVITER = "params.room.getMember(params.selfUserId)?.events.member?.getSender()"
_ADMITTED = 'accountConfig.dm?.allowFrom?.some((id) => id === "*" || id === _inviteEvent?.sender)'
# The room's account data remembers the notice across restarts. Hermes's patch_matrix.py uses the same mark.
_TELL_ROOM = """
const portsideToldRooms = new Set();
const portsideTellRoom = async (roomId) => {
  const room = encodeURIComponent(roomId), api = "/_matrix/client/v3";
  const mark = `${api}/user/${encodeURIComponent(auth.userId)}/rooms/${room}/account_data/portside.encryption_notice`;
  portsideToldRooms.add(roomId);
  try {
    const known = await client.doRequest("GET", mark).catch((error) => { if (error.statusCode !== 404) throw error; });
    if (known?.sent) return;
    const body = "I cannot read this room, because it is encrypted. Invite me to a new room with encryption off.";
    const send = `${api}/rooms/${room}/send/m.room.message/portside-encryption-notice`;
    await client.doRequest("PUT", send, undefined, { msgtype: "m.notice", body });
    await client.doRequest("PUT", mark, undefined, { sent: true });
  } catch (error) {
    portsideToldRooms.delete(roomId);
    logger.warn(`matrix: cannot tell an encrypted room why there is no answer: ${error}`, { roomId });
  }
};
"""
_SHOULD_TELL = """!client.cryptoInitialized && !portsideToldRooms.has(roomId) && event?.sender !== auth.userId
  && allowFrom.some((id) => id === "*" || id === event?.sender)"""
_WASM_CRYPTO = 'const wasm = await import("@matrix-org/matrix-sdk-crypto-wasm"); await wasm.initAsync(); return wasm;'
# The proxy sends a new token a moment before the plugin restarts, and the old device's keys would spoil the new one.
_CHECK_DEVICE = """
if (String(resource).endsWith("/keys/upload") && (await this.client.whoami()).device_id !== opts.deviceId)
  throw new Error("The access token now belongs to another device.");
"""
# New keys would replace those of the app or sandbox that used the token before, and no client would accept them.
_LEAVE_OTHER_KEYS = """
if (!(await indexedDB.databases()).some(({ name }) => name.startsWith(`${this.cryptoDatabasePrefix}::`))) {
  const user = this.client.getUserId(), device = this.client.getDeviceId();
  if ((await this.client.downloadKeysForUsers([user])).device_keys?.[user]?.[device]) {
    const remedy = "Log the bot in again, and give the new token to `portside channels rotate`.";
    console.warn(`Matrix encryption is off: the device ${device} has keys that this sandbox does not hold. ${remedy}`);
    return;
  }
}
"""
# The plugin would replace an incomplete secret storage, and the account's recovery key would no longer open it.
_LEAVE_OTHER_STORAGE = """
if (await this.client.secretStorage.getDefaultKeyId() && !await cryptoBootstrapper.deps.canUnlockSecretStorage())
  return;
"""


def apply(folder: Path) -> None:
    files = [path for path in (folder / "extension" / "dist").rglob("*") if path.suffix in (".js", ".mjs", ".cjs")]
    rewrite(
        files,
        r"const onEncryptedEvent = \(roomId, event\) => \{",
        rf"{_TELL_ROOM}\g<0> if ({_SHOULD_TELL}) portsideTellRoom(roomId);",
    )
    # By itself the plugin filters invites only by room.
    rewrite(files, r"const onInvite = \(roomId, _inviteEvent\) => \{", rf"\g<0> if (!{_ADMITTED}) return;")
    # The plugin names the bot itself as the sender of an invite that was waiting when it started.
    rewrite(
        files,
        r'if \(membership === "invite"\) \{(?=\s*params\.emitter\.emit\("room\.invite")',
        rf"\g<0> raw.sender = {_INVITER} ?? raw.sender;",
    )
    # The native library for attachments is downloaded from GitHub. The WebAssembly one has the same classes.
    rewrite(files, r"(async function loadMatrixCryptoNodeBindings\(\) \{)[^}]*", rf"\1 {_WASM_CRYPTO} ")
    # Keys belong to a device, and a new token is a new device. The plugin sees the same placeholder for every token,
    # so it must ask the homeserver for the device, and keep a key store for each.
    rewrite(files, r"if \(!userId\) (?=\{\s*const whoami = await fetchMatrixWhoamiIdentity)", "")
    rewrite(files, r"knownDeviceId \|\| (whoami\.device_id\?\.trim\(\))", r"\1 || knownDeviceId")
    rewrite(files, r"(`openclaw-matrix-\$\{storagePaths\.accountKey\}-[^`]*)`", r"\1-${params.deviceId}`")
    rewrite(files, r"beforeRequest: async \(resource, init\) => \{", rf"\g<0>{_CHECK_DEVICE}")
    rewrite(files, r"await restoreIdbFromDisk\(this\.idbSnapshotPath[^;]*;", rf"\g<0>{_LEAVE_OTHER_KEYS}")
    rewrite(files, r"const initial = await cryptoBootstrapper\.bootstrap\(", rf"{_LEAVE_OTHER_STORAGE}\g<0>")
