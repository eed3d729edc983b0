// The client of the running gateway, for the scripts beside this one.
// It has its own minimal WebSocket, since loading Node's takes longer than a whole health check.
const net = process.getBuiltinModule("node:net");

const [HOST, PORT] = ["127.0.0.1", 18789];
const [TEXT, CLOSE, PING, PONG] = [1, 8, 9, 10];
const READER = { id: "gateway-client", mode: "backend", scopes: ["operator.read"] };

// The mask is all zeros, which leaves the payload as it is.
function encodeFrame(opcode, payload) {
  const length = Buffer.alloc(8);
  length.writeUIntBE(payload.length, 2, 6);
  const [code, bytes] = payload.length < 126 ? [payload.length, 0] : payload.length < 65536 ? [126, 2] : [127, 8];
  return Buffer.concat([Buffer.from([0x80 | opcode, 0x80 | code]), length.subarray(8 - bytes), Buffer.alloc(4), payload]);
}

function openWebSocket(onMessage) {
  // An error is followed by a close, which reports it.
  const socket = net.connect(PORT, HOST).setNoDelay().on("error", () => {});
  socket.write(
    `GET / HTTP/1.1\r\nHost: ${HOST}:${PORT}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n` +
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
      if (opcode === PING) socket.write(encodeFrame(PONG, payload));
      if (opcode < CLOSE) parts.push(payload);
      if (opcode < CLOSE && last) onMessage(JSON.parse(Buffer.concat(parts.splice(0))));
    }
  });
}

// Signs in, and returns the gateway's greeting, with functions that call it and hang up.
// The error of a call that the gateway refused has `refusal`, its code. A broken connection's error has none.
export async function connect({ id, mode, ...access } = READER, { onEvent, onClose } = {}) {
  const calls = new Map();
  const challenge = Promise.withResolvers();
  const closed = Promise.withResolvers();
  let lastId = 0;
  const socket = openWebSocket(({ type, id, ok, event, payload, error }) => {
    if (event === "connect.challenge") return challenge.resolve();
    if (type === "event") return onEvent?.(event, payload);
    if (ok) calls.get(id)?.resolve(payload);
    else calls.get(id)?.reject(Object.assign(new Error(error?.message), { refusal: error?.code ?? "UNKNOWN" }));
    calls.delete(id);
  });
  socket.on("close", () => {
    onClose?.();
    closed.reject(new Error("The gateway does not answer."));
  });

  function call(method, params = {}) {
    const [id, answer] = [String(++lastId), Promise.withResolvers()];
    calls.set(id, answer);
    socket.write(encodeFrame(TEXT, Buffer.from(JSON.stringify({ type: "req", id, method, params }))));
    return Promise.race([answer.promise, closed.promise]);
  }

  try {
    await Promise.race([challenge.promise, closed.promise]);
    const hello = await call("connect", {
      minProtocol: 3,
      maxProtocol: 4,
      client: { id, mode, version: "1", platform: "linux" },
      role: "operator",
      ...access,
      auth: { token: process.env.OPENCLAW_GATEWAY_TOKEN },
    });
    return { hello, call, close: () => socket.destroy() };
  } catch (error) {
    socket.destroy();
    throw error;
  }
}
