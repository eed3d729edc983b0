// Prints the gateway's own report on its channels. /readyz would not do: it says ready while a channel fails.
// A caller who can wait gets no report until the config file, as it is now, is in force.
import { readFileSync, statSync } from "node:fs";

const PATIENCE_MS = Number(process.argv[2] ?? 0) * 1000;
const CONFIG = process.env.OPENCLAW_CONFIG_PATH;
const started = Date.now();
setTimeout(() => process.exit(1), PATIENCE_MS + 8000);

function same(shown, written) {
  if (shown === "__OPENCLAW_REDACTED__") return true;
  if (!(shown instanceof Object && written instanceof Object)) return shown === written;
  return Object.keys({ ...shown, ...written }).every((key) => same(shown[key], written[key]));
}

// The gateway answers from a cache until its watcher fires, so equal hashes alone may be about the last file.
function inForce({ parsed, appliedConfigHash, configRevisionHash }) {
  return appliedConfigHash === configRevisionHash && same(parsed, JSON.parse(readFileSync(CONFIG, "utf8")));
}

function ask() {
  const socket = new WebSocket("ws://127.0.0.1:18789");
  const request = (id, params) => socket.send(JSON.stringify({ type: "req", id, method: id, params }));
  socket.onclose = () => (Date.now() - started < PATIENCE_MS ? setTimeout(ask, 250) : process.exit(1));
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.event === "connect.challenge") {
      request("connect", {
        minProtocol: 3,
        maxProtocol: 4,
        client: { id: "gateway-client", mode: "backend", version: "1", platform: "linux" },
        role: "operator",
        scopes: ["operator.read"],
        auth: { token: process.env.OPENCLAW_GATEWAY_TOKEN },
      });
    } else if (message.type === "res" && !message.ok) {
      socket.close();
    } else if (message.id === "connect") {
      // config.get takes half a second, which a boot is spared.
      const rewritten = statSync(CONFIG).mtimeMs > Date.now() - message.payload.snapshot.uptimeMs;
      request(PATIENCE_MS && rewritten ? "config.get" : "channels.status", {});
    } else if (message.id === "config.get") {
      if (inForce(message.payload)) request("channels.status", {});
      else socket.close();
    } else if (message.id === "channels.status") {
      process.stdout.write(JSON.stringify(message.payload), () => process.exit(0));
    }
  };
}

ask();
