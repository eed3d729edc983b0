"""Discord's gateway: hello, heartbeats, identify and resume, in plain text or as a zlib or zstd stream."""

import json
import zlib

import zstandard
from aiohttp import WSMsgType, web

from tests.support.standins.discord_bot import PRIVILEGED
from tests.support.standins.service import random_text

DISPATCH, HEARTBEAT, IDENTIFY, RESUME, INVALID_SESSION, HELLO, HEARTBEAT_ACK = 0, 1, 2, 6, 9, 10, 11
RESUME_HOST = "gateway-us-east1-b.discord.gg"


class Session:
    """It outlives its connection, and keeps its events for a resume."""

    def __init__(self, bot, intents, connection):
        self.id, self.bot, self.intents, self.connection = random_text(32), bot, intents, connection
        self.events = []

    def dispatch(self, name, data):
        self.events.append({"op": DISPATCH, "t": name, "s": len(self.events) + 1, "d": data})
        self.replay(len(self.events) - 1)

    def replay(self, after):
        if self.connection.socket in self.bot.sockets:
            for event in self.events[after:]:
                self.bot.soon(self.connection.send(event))


class Connection:
    def __init__(self, find_bot):
        self.find_bot = find_bot
        self.socket = web.WebSocketResponse()
        self.packer = self.flush = self.session = None

    async def serve(self, request):
        if request.query.get("compress") == "zlib-stream":
            self.packer, self.flush = zlib.compressobj(), zlib.Z_SYNC_FLUSH
        elif request.query.get("compress") == "zstd-stream":
            self.packer, self.flush = zstandard.ZstdCompressor().compressobj(), zstandard.COMPRESSOBJ_FLUSH_BLOCK
        await self.socket.prepare(request)
        await self.send({"op": HELLO, "d": {"heartbeat_interval": 41250}})
        try:
            async for message in self.socket:
                if message.type is WSMsgType.TEXT and (code := await self._obey(message.json())):
                    await self.socket.close(code=code)
        finally:
            if self.session:
                bot = self.session.bot
                bot.sockets = [other for other in bot.sockets if other is not self.socket]
        return self.socket

    async def send(self, frame):
        text = json.dumps({"t": None, "s": None, "d": None} | frame)
        if self.packer:
            await self.socket.send_bytes(self.packer.compress(text.encode()) + self.packer.flush(self.flush))
        else:
            await self.socket.send_str(text)

    async def _obey(self, frame):
        """Return a close code, if the frame earns one."""
        if frame["op"] == HEARTBEAT:
            return await self.send({"op": HEARTBEAT_ACK})
        if frame["op"] not in (IDENTIFY, RESUME):
            return None if self.session else 4003
        if self.session:
            return 4005
        bot = self.find_bot(frame["d"].get("token", "").removeprefix("Bot "))
        if bot is None:
            return 4004
        return self._identify(bot, frame["d"]) if frame["op"] == IDENTIFY else await self._resume(bot, frame["d"])

    def _identify(self, bot, given):
        bot.identified += 1
        if any(given["intents"] & bit and name not in bot.intents for name, (_, bit) in PRIVILEGED.items()):
            return 4014
        session = self.session = Session(bot, given["intents"], self)
        bot.sessions[session.id] = session
        bot.sockets.append(self.socket)
        ready = {
            "v": 10,
            "user": bot.user,
            "guilds": [{"id": bot.server_id, "unavailable": True}],
            "session_id": session.id,
            "resume_gateway_url": f"wss://{RESUME_HOST}",
            "application": {"id": bot.id, "flags": bot.application["flags"]},
        }
        session.dispatch("READY", ready)
        session.dispatch("GUILD_CREATE", bot.server)
        return None

    async def _resume(self, bot, given):
        session = self.session = bot.sessions.get(given["session_id"])
        if session is None:
            return await self.send({"op": INVALID_SESSION, "d": False})
        bot.resumed += 1
        bot.sockets.append(self.socket)
        session.connection = self
        session.replay(given["seq"] or 0)
        session.dispatch("RESUMED", {})
        return None
