"""The tiny agent's web UI. `/socket` echoes, `/cut` breaks off, and any other path tells what it was sent."""

import base64
import hashlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CLOSE = 0x88


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        if self.path == "/socket":
            return self.echo()
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = {"path": self.path, "headers": dict(self.headers), "body": hashlib.sha256(sent).hexdigest()}
        body = b"<h1>Tiny UI</h1>" if self.path == "/" else json.dumps(seen).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", len(body) + (self.path == "/cut"))
        self.send_header("Set-Cookie", "planted=1")
        self.send_header("Access-Control-Allow-Origin", "*")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)
        return None

    do_GET = do_POST = answer

    def echo(self):
        """Short messages only. It answers `bye` by closing with a code of its own."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode())
        self.end_headers()
        self.close_connection = True
        while (head := self.rfile.read(6)) and head[0] != CLOSE:
            data = bytes(byte ^ head[2 + n % 4] for n, byte in enumerate(self.rfile.read(head[1] & 0x7F)))
            kind, data = (CLOSE, (4001).to_bytes(2, "big") + b"asked") if data == b"bye" else (head[0], data)
            self.wfile.write(bytes([kind, len(data)]) + data)

    def log_message(self, *_):
        pass


if Path.home().joinpath("spoiled").exists():
    sys.exit("the UI's files are spoiled")
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
