"""A person's encrypting Matrix client, which runs on Hermes's libraries.

It reads its login, and then one request a line, as JSON. It answers each request with one line.
"""

import asyncio
import json
import sys
from contextlib import nullcontext, suppress

from mautrix.client import Client
from mautrix.client.state_store import MemoryStateStore
from mautrix.crypto import MemoryCryptoStore, OlmMachine
from mautrix.crypto.attachments import decrypt_attachment, encrypt_attachment
from mautrix.errors import DecryptionError
from mautrix.types import EncryptedEvent, EventType


class Rooms(MemoryStateStore):
    async def find_shared_rooms(self, user_id):
        return list(self.members)


class Keys(MemoryCryptoStore):
    def transaction(self):
        # mautrix's own is a coroutine here, though its caller needs a context manager.
        return nullcontext()


async def main():
    login = json.loads(input())
    rooms = Rooms()
    client = Client(mxid=login["id"], base_url=login["url"], token=login["token"], state_store=rooms)
    client.device_id = (await client.whoami()).device_id
    machine = OlmMachine(client, Keys(login["id"], "passphrase"), rooms)
    await machine.load()
    await machine.share_keys()
    client.crypto = machine
    since, events = None, []

    async def sync():
        nonlocal since
        batch = await client.sync(since=since, timeout=200)
        since = batch["next_batch"]
        for room, data in batch.get("rooms", {}).get("join", {}).items():
            sealed = [event for event in data["timeline"]["events"] if event["type"] == "m.room.encrypted"]
            events.extend(EncryptedEvent.deserialize(json.loads(json.dumps(e)) | {"room_id": room}) for e in sealed)
        await asyncio.gather(*client.handle_sync(batch))

    async def say(room, text, mention=None):
        content = {"msgtype": "m.text", "body": text, "m.mentions": {"user_ids": [mention] if mention else []}}
        await client.send_message_event(room, EventType.ROOM_MESSAGE, content)

    async def attach(room, name, text, encrypted):
        data, file = encrypt_attachment(text.encode()) if encrypted else (text.encode(), None)
        place = {"url": await client.upload_media(data, "application/octet-stream")}
        content = {"msgtype": "m.file", "body": name, "info": {"mimetype": "text/plain"}}
        content |= {"file": file.serialize() | place} if file else place
        await client.send_message_event(room, EventType.ROOM_MESSAGE, content)

    async def download(content):
        file = content.get("file")
        data = await client.download_media((file or content)["url"])
        if file:
            data = decrypt_attachment(data, file["key"]["k"], file["hashes"]["sha256"], file["iv"])
        return data.decode()

    async def list_decrypted(room, speaker):
        contents = []
        for event in events:
            if (event.room_id, event.sender) == (room, speaker):
                with suppress(DecryptionError):
                    contents.append((await machine.decrypt_megolm_event(event)).content.serialize())
        return contents

    actions = {action.__name__: action for action in (say, attach, download, list_decrypted)}
    print("null", flush=True)
    for line in sys.stdin:
        action, *arguments = json.loads(line)
        for _ in range(2):
            await sync()
        print(json.dumps(await actions[action](*arguments)), flush=True)
    await client.api.session.close()


asyncio.run(main())
