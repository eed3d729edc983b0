// Prints the gateway's own report on its channels. /readyz is not enough: it says ready while a channel fails.
// A caller who can wait gets no report until the config file, as it is now, is in force.
const { readFileSync, statSync } = process.getBuiltinModule("node:fs");
const { connect } = process.getBuiltinModule("node:net");

const WAIT_MS = Number(process.argv[2] ?? 0) * 1000;
const CONFIG = process.env.OPENCLAW_CONFIG_PATH;
const CLOSE = 8;
// This call changes nothing. It counts the work that a restart would cut off.
const WORK = "gateway.restart.preflight";
const started = Date.now();
setTimeout(() => process.exit(1), WAIT_MS + 8000);

function isSame(shown, written) {
  if (shown === "__OPENCLAW_REDACTED__") return true;
  if (!(shown instanceof Object && written instanceof Object)) return shown === written;
  return Object.keys({ ...shown, ...written }).every((key) => isSame(shown[key], written[key]));
}

// The gateway answers from a cache until its watcher fires, so equal hashes alone may be about the last file.
function isApplied({ parsed, appliedConfigHash, configRevisionHash }) {
  return appliedConfigHash === configRevisionHash && isSame(parsed, JSON.parse(readFileSync(CONFIG, "utf8")));
}

// A minimal WebSocket client for this one loopback call. Loading Node's own takes longer than the whole check.
function open(onMessage) {
  const socket = connect(18789, "127.0.0.1").setNoDelay().on("error", () => {});
  socket.write(
    "GET / HTTP/1.1\r\nHost: 127.0.0.1:18789\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
      `Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: ${Buffer.alloc(16).toString("base64")}\r\n\r\n`,
  );
  let [buffered, upgraded, parts] = [Buffer.alloc(0), false, []];
  return socket.on("data", (chunk) => {
    buffered = Buffer.concat([buffered, chunk]);
    if (!upgraded) {
      const end = buffered.indexOf("\r\n\r\n");
      if (end < 0) return;
      if (buffered.indexOf("HTTP/1.1 101") !== 0) return socket.destroy();
      [buffered, upgraded] = [buffered.subarray(end + 4), true];
    }
    while (buffered.length >= 2 && !socket.destroyed) {
      const start = { 126: 4, 127: 10 }[buffered[1]] ?? 2;
      if (buffered.length < start) return;
      const end = start + (start === 2 ? buffered[1] : start === 4 ? buffered.readUInt16BE(2) : buffered.readUIntBE(4, 6));
      if (buffered.length < end) return;
      const [last, opcode, payload] = [buffered[0] & 0x80, buffered[0] & 0x0f, buffered.subarray(start, end)];
      buffered = buffered.subarray(end);
      if (opcode === CLOSE) return socket.destroy();
      if (opcode < CLOSE) parts.push(payload);
      if (opcode < CLOSE && last) onMessage(JSON.parse(Buffer.concat(parts.splice(0))));
    }
  });
}

// A text frame of under 64 KiB, with a mask of zeros.
function frame(document) {
  const body = Buffer.from(JSON.stringify(document));
  const length = body.length < 126 ? [0x80 | body.length] : [0xfe, body.length >> 8, body.length & 0xff];
  return Buffer.concat([Buffer.from([0x81, ...length, 0, 0, 0, 0]), body]);
}

function ask() {
  let status;
  const request = (id, params) => socket.write(frame({ type: "req", id, method: id, params }));
  const socket = open((message) => {
    if (message.event === "connect.challenge") {
      request("connect", {
        minProtocol: 3,
        maxProtocol: 4,
        client: { id: "gateway-client", mode: "backend", version: "1", platform: "linux" },
        role: "operator",
        scopes: ["operator.read"],
        auth: { token: process.env.OPENCLAW_GATEWAY_TOKEN },
      });
    } else if (message.id === WORK) {
      // A version that lacks this call still has a report to give.
      const { embeddedRuns = 0, cronRuns = 0 } = message.payload?.counts ?? {};
      process.stdout.write(JSON.stringify({ ...status, turns: embeddedRuns + cronRuns }), () => process.exit(0));
    } else if (message.type === "res" && !message.ok) {
      socket.destroy();
    } else if (message.id === "connect") {
      // config.get takes half a second, so it is skipped unless the config changed after the boot.
      const rewritten = statSync(CONFIG).mtimeMs > Date.now() - message.payload.snapshot.uptimeMs;
      request(WAIT_MS && rewritten ? "config.get" : "channels.status", {});
    } else if (message.id === "config.get") {
      if (isApplied(message.payload)) request("channels.status", {});
      else socket.destroy();
    } else if (message.id === "channels.status") {
      status = message.payload;
      request(WORK, {});
    }
  });
  socket.on("close", () => (Date.now() - started < WAIT_MS ? setTimeout(ask, 250) : process.exit(1)));
}

ask();
