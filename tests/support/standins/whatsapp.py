"""web.whatsapp.com, for linking a device and logging it in. It carries no messages.

The real library trusts one root key, WhatsApp's, so a test that wants more than its hello has to give it `root`.
"""

import asyncio
import base64
import hmac
import secrets

from aiohttp import WSMsgType, web
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from tests.support.standins.service import Service, on_loop
from tests.support.standins.whatsapp_wire import HEADER, Noise, Signer, fields_of, message, node, query_id

SERVER = "s.whatsapp.net"


class WhatsApp(Service):
    hosts = ("web.whatsapp.com",)

    def __init__(self):
        super().__init__()
        self.root = Signer()
        # How many sockets asked for codes, and the number of each that logged in.
        self.code_requests = 0
        self.logins = []
        self._sockets = []
        # By the device's Noise key.
        self._linked = {}

    @property
    def online(self):
        return [each.number for each in self._sockets if each.number and not each.socket.closed]

    def scan(self, code, number):
        """Be the phone. A code that this server did not issue is refused."""
        on_loop(self._scan, code, number)

    def unlink(self):
        """End every link, as the phone's list of devices can."""
        on_loop(self._unlink)

    async def handle(self, request):
        if request.path != "/ws/chat":
            return web.Response(text="<title>WhatsApp</title>", content_type="text/html")
        client = _Client(web.WebSocketResponse())
        await client.socket.prepare(request)
        self._sockets.append(client)
        try:
            await self._greet(client, await client.handshake(self.root))
            while True:
                if asked := query_id(client.inward.decrypt(await client.frame())):
                    keys_left = node("count", {"value": "812"})
                    await client.send(node("iq", {"from": SERVER, "type": "result", "id": asked}, [keys_left]))
        except ConnectionError:
            return client.socket
        finally:
            self._sockets.remove(client)

    async def _greet(self, client, payload):
        if 1 not in payload:
            self.code_requests += 1
            client.references = [f"2@{base64.b64encode(secrets.token_bytes(74)).decode()}" for _ in range(6)]
            codes = node("pair-device", {}, [node("ref", {}, each.encode()) for each in client.references])
            await client.send(node("iq", {"from": SERVER, "type": "set", "id": "codes"}, [codes]))
        elif self._linked.get(client.key) == str(payload[1]):
            client.number = self._linked[client.key]
            self.logins.append(client.number)
            await client.send(node("success", {"lid": f"9{client.number}:7@lid"}))
        else:
            await client.send(node("failure", {"reason": "401"}))

    async def _scan(self, code, number):
        reference, *keys = code.partition("#")[2].split(",")[:4]
        noise_key, identity, secret = map(base64.b64decode, keys)
        (client,) = [each for each in self._sockets if reference in each.references and each.key == noise_key]
        phone, device = Signer(), message({1: 1, 2: 1, 3: 1})
        signed = message({1: device, 2: phone.public, 3: phone.sign(b"\x06\x00" + device + identity)})
        self._linked[noise_key] = number
        success = [
            node("device-identity", {}, message({1: signed, 2: hmac.digest(secret, signed, "sha256")})),
            node("device", {"jid": f"{number}:7@{SERVER}", "lid": f"9{number}:7@lid"}),
        ]
        await client.send(
            node("iq", {"from": SERVER, "type": "set", "id": "linked"}, [node("pair-success", {}, success)])
        )
        await asyncio.sleep(0.2)
        await client.send(node("stream:error", {"code": "515"}))

    async def _unlink(self):
        self._linked.clear()
        for client in list(self._sockets):
            if client.number and not client.socket.closed:
                await client.send(node("stream:error", {"code": "401"}, [node("conflict", {"type": "device_removed"})]))


class _Client:
    def __init__(self, socket):
        self.socket = socket
        self.key = self.number = self.inward = self._outward = None
        self.references = []

    async def frame(self, header=b""):
        received = await self.socket.receive()
        if received.type != WSMsgType.BINARY or not received.data.startswith(header):
            raise ConnectionError
        return received.data[len(header) + 3 :]

    async def _send_frame(self, data):
        await self.socket.send_bytes(len(data).to_bytes(3) + data)

    async def send(self, stanza):
        await self._send_frame(self._outward.encrypt(b"\0" + stanza))

    async def handshake(self, root):
        """Return the fields of the client's payload. The first is its number, if it has one."""
        noise, passing, lasting, issuer = Noise(), X25519PrivateKey.generate(), X25519PrivateKey.generate(), Signer()
        passing_public, lasting_public = (key.public_key().public_bytes_raw() for key in (passing, lasting))
        theirs = fields_of(fields_of(await self.frame(HEADER))[2])[1]
        noise.absorb(theirs)
        noise.absorb(passing_public)
        noise.agree(passing, theirs)
        static = noise.seal(lasting_public)
        noise.agree(lasting, theirs)
        chain = noise.seal(message({1: _certificate(lasting_public, issuer), 2: _certificate(issuer.public, root)}))
        await self._send_frame(message({3: message({1: passing_public, 2: static, 3: chain})}))
        finish = fields_of(fields_of(await self.frame())[4])
        self.key = noise.open(finish[1])
        noise.agree(passing, self.key)
        payload = fields_of(noise.open(finish[2]))
        self.inward, self._outward = noise.split()
        return payload


def _certificate(key, issuer):
    details = message({1: 1, 2: 0, 3: key})
    return message({1: details, 2: issuer.sign(details)})
