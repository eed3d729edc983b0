// Prints the gateway's own report on its channels. /readyz would not do: it says ready while a channel fails.
const PATIENCE_MS = Number(process.argv[2] ?? 0) * 1000;
const started = Date.now();
setTimeout(() => process.exit(1), PATIENCE_MS + 8000);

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
      request("channels.status", {});
    } else if (message.id === "channels.status") {
      process.stdout.write(JSON.stringify(message.payload), () => process.exit(0));
    }
  };
}

ask();
