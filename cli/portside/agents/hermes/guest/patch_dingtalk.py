"""Makes Hermes's DingTalk adapter know people by their UserID, carry files, and write without being spoken to.

Hermes admits only by an opaque sender id, which no console shows and no notice can be sent to. It drops files, sends
none, and answers only through the webhook that came with a recent message. It also reports a connection before it has
a socket, and waits ten seconds after losing one, though DingTalk keeps no message meanwhile.
"""

import asyncio
import json
import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx
import websockets
from dingtalk_stream import DingTalkStreamClient
from gateway.platform_registry import PlatformRegistry
from gateway.platforms.base import MessageType, SendResult, cache_media_bytes

_ALLOWED = os.environ.get("DINGTALK_ALLOWED_USERS", "").split(",")
_MAX_FILE_BYTES = 100 << 20
_CONNECT_SECONDS = 15
_MAX_RETRY_SECONDS = 10
_KINDS = {"picture": "image", "richText": "image", "audio": "audio", "video": "video", "file": None}
_TYPES = {"image": MessageType.PHOTO, "audio": MessageType.VOICE, "video": MessageType.VIDEO}
_logger = logging.getLogger("gateway.dingtalk")


def _list_attachments(message: Any) -> list[dict[str, Any]]:
    content = message.to_dict().get("content") or {}
    items = content.get("richText") or [content]
    return [item for item in items if item.get("downloadCode")] if message.message_type in _KINDS else []


def _describe(error: Exception) -> str:
    """Leave out an HTTP error's URL, which may hold a token."""
    return f"HTTP {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else repr(error)


class _Mended:
    """Comes before Hermes's adapter in the order of methods. `Any` stands for that adapter."""

    async def _on_message(self: Any, message: Any) -> None:
        # A UserID is unique only within its organization.
        if message.sender_corp_id != message.chatbot_corp_id:
            message.sender_staff_id = None
        if message.sender_staff_id and message.sender_id not in _ALLOWED:
            message.sender_id = message.sender_staff_id
        await super()._on_message(message)  # type: ignore[misc]

    async def connect(self: Any, **options: Any) -> bool:
        """Wait for the socket, since the gateway reports a connection as soon as this returns."""
        self._has_socket = asyncio.Event()
        if started := await super().connect(**options):  # type: ignore[misc]
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_socket.wait(), _CONNECT_SECONDS)
        return bool(started)

    def _mark_connected(self: Any) -> None:
        self._running = True
        if self._has_socket.is_set():
            super()._mark_connected()  # type: ignore[misc]

    async def _run_stream(self: Any) -> None:
        """Replace the library's loop, which also blocks the gateway while it signs in, and ignores a cancellation."""
        client, delay = self._stream_client, 0.0
        client.pre_start()
        while self._running:
            began, reason = time.monotonic(), "DingTalk closed the socket."
            try:
                await self._read_socket(client)
            except Exception as error:
                # The error's text may quote the ticket.
                reason = f"DingTalk's socket failed ({type(error).__name__})."
            self._has_socket.clear()
            if self._running:
                _logger.warning(reason)
                self._write_runtime_status_safe("reconnect", platform_state="retrying", error_message=reason)
                delay = 0 if time.monotonic() - began > _MAX_RETRY_SECONDS else delay
                await asyncio.sleep(delay)
                delay = min(2 * delay + 0.5, _MAX_RETRY_SECONDS)

    async def _read_socket(self: Any, client: Any) -> None:
        if not (given := await asyncio.to_thread(client.open_connection)):
            raise ConnectionRefusedError
        url = f"{given['endpoint']}?{urlencode({'ticket': given['ticket']})}"
        async with websockets.connect(url) as client.websocket:
            if self._running:
                self._has_socket.set()
                self._mark_connected()
                async for frame in client.websocket:
                    await client.background_task(json.loads(frame))

    async def _resolve_media_codes(self, message: Any) -> None:
        """Leave the downloads to `handle_message`, which knows whether the sender is admitted."""

    def _extract_media(self, message: Any) -> tuple[Any, list[str], list[str]]:
        return MessageType.TEXT, [item["downloadCode"] for item in _list_attachments(message)], []

    async def handle_message(self: Any, event: Any) -> None:
        if event.raw_message and event.media_urls and not event.media_types:
            event.media_urls = []
            if self.gateway_runner._is_user_authorized(event.source):
                for item in _list_attachments(event.raw_message):
                    await self._attach(event, item)
        await super().handle_message(event)  # type: ignore[misc]

    async def _attach(self: Any, event: Any, item: dict[str, Any]) -> None:
        try:
            data, kind = await self._download(item["downloadCode"]), _KINDS[event.raw_message.message_type]
            if not (saved := cache_media_bytes(data, filename=item.get("fileName", ""), default_kind=kind)):
                raise ValueError("it is not an image")
        except (httpx.HTTPError, KeyError, ValueError) as error:
            _logger.warning("A DingTalk attachment was not downloaded: %s", _describe(error))
            event.text += "\n[An attachment could not be downloaded.]"
            return
        event.media_urls.append(saved.path)
        event.media_types.append(saved.media_type)
        event.message_type = _TYPES.get(saved.kind, MessageType.DOCUMENT)

    async def _download(self: Any, code: str) -> bytes:
        answer = await self._call("messageFiles/download", downloadCode=code)
        data = bytearray()
        # DingTalk gives an http:// address, whose signature holds for HTTPS too.
        async with self._http_client.stream("GET", answer["downloadUrl"].replace("http://", "https://", 1)) as reply:
            async for chunk in reply.raise_for_status().aiter_bytes():
                data += chunk
                if len(data) > _MAX_FILE_BYTES:
                    raise ValueError("it is too large")
        return bytes(data)

    async def _call(self: Any, path: str, **body: object) -> Any:
        url, headers = (
            f"https://api.dingtalk.com/v1.0/robot/{path}",
            {"x-acs-dingtalk-access-token": await self._token()},
        )
        reply = await self._http_client.post(url, json={"robotCode": self._robot_code, **body}, headers=headers)
        return reply.raise_for_status().json()

    async def _token(self: Any) -> str:
        if not (token := await self._get_access_token()):
            raise ValueError("DingTalk gave no access token")
        return str(token)

    async def _push(self: Any, chat_id: str, template: str, **parameters: str) -> Any:
        """Send through the open API. `chat_id` is a conversation's id, or a UserID as in the home channel."""
        body, last = {"msgKey": template, "msgParam": json.dumps(parameters)}, self._message_contexts.get(chat_id)
        person = chat_id if not chat_id.startswith("cid") else self._find_person(chat_id, last)
        try:
            if person:
                answer = await self._call("oToMessages/batchSend", userIds=[person], **body)
            else:
                answer = await self._call("groupMessages/send", openConversationId=chat_id, **body)
            if answer.get("invalidStaffIdList") or answer.get("flowControlledStaffIdList"):
                raise ValueError("DingTalk did not deliver it")
            return SendResult(success=True, message_id=answer["processQueryKey"])
        except (httpx.HTTPError, KeyError, ValueError) as error:
            return SendResult(success=False, error=_describe(error))

    def _find_person(self: Any, chat_id: str, last: Any) -> str | None:
        """Return the UserID in a direct chat. After a restart, only Hermes's sessions know it."""
        if last:
            return last.sender_staff_id if str(last.conversation_type) == "1" else None
        origins = (entry.origin for entry in self.gateway_runner.session_store.list_sessions() if entry.origin)
        return next((each.user_id_alt for each in origins if (each.chat_id, each.chat_type) == (chat_id, "dm")), None)

    async def send(self: Any, chat_id: str, content: str, reply_to: Any = None, metadata: Any = None) -> Any:
        if self._get_valid_webhook(chat_id) or not self._http_client:
            return await super().send(chat_id, content, reply_to, metadata)  # type: ignore[misc]
        return await self._push(chat_id, "sampleMarkdown", title="Hermes", text=self._normalize_markdown(content))

    async def _send_file(self: Any, chat_id: str, path: Path, caption: str | None, kind: str = "file") -> Any:
        try:
            files = {"media": (path.name, await asyncio.to_thread(path.read_bytes))}
            query = {"access_token": await self._token()}
            url = "https://oapi.dingtalk.com/media/upload"
            reply = await self._http_client.post(url, params=query, data={"type": kind}, files=files, timeout=120)
            if not (media_id := reply.raise_for_status().json().get("media_id")):
                raise ValueError(f"DingTalk refused the upload (error {reply.json().get('errcode')})")
        except (httpx.HTTPError, OSError, ValueError) as error:
            return SendResult(success=False, error=_describe(error))
        if caption:
            await self.send(chat_id, caption)
        if kind == "image":
            return await self._push(chat_id, "sampleImageMsg", photoURL=media_id)
        return await self._push(chat_id, "sampleFile", mediaId=media_id, fileName=path.name, fileType=path.suffix[1:])

    async def send_document(self, chat_id: str, file_path: str, caption: str | None = None, **_: Any) -> Any:
        return await self._send_file(chat_id, Path(file_path), caption)

    async def send_image_file(self, chat_id: str, image_path: str, caption: str | None = None, **_: Any) -> Any:
        return await self._send_file(chat_id, Path(image_path), caption, "image")


_create = PlatformRegistry.create_adapter


def _create_mended(registry: Any, name: str, config: Any) -> Any:
    entry = registry.get(name) if name == "dingtalk" else None
    if entry:
        module = entry.adapter_factory.__globals__
        if not issubclass(module["DingTalkAdapter"], _Mended):
            module["DingTalkAdapter"] = type("DingTalkAdapter", (_Mended, module["DingTalkAdapter"]), {})
    return _create(registry, name, config)


PlatformRegistry.create_adapter = _create_mended
# The library finds its own address by opening a socket past the proxy. DingTalk does not need the address.
DingTalkStreamClient.get_host_ip = lambda _: ""
