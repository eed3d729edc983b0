// Loaded before the gateway. At SIGTERM, it lets the messages that OpenClaw has begun on get their answers.
//
// OpenClaw confirms a message once it is in its SQLite queue, and the next gateway answers what is left there. But its
// own SIGTERM handler refuses new model runs at once, so a message that had just left the queue would be told to try
// again. This leaves new messages in the queue, and passes the signal on once no turn is under way or waiting.
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { isMainThread } from "node:worker_threads";

// Engines kill after 30 seconds. The next gateway resumes a turn that was cut off.
const WAIT_MS = 25_000;
const TURN_COUNTS = ["pendingReplies", "embeddedRuns", "sessionAdmissions", "queueSize"];
const LIFECYCLE = join(process.argv[1] ?? "", "../dist/cli/gateway-lifecycle.runtime.js");
const startedAt = Date.now();

// OpenClaw's own switches that stop the queue also abort the messages that wait behind a turn. So each attempt to claim
// a message is made to change no row, which OpenClaw takes to mean that another process has claimed it.
function holdQueue() {
  const { prototype } = process.getBuiltinModule("node:sqlite").StatementSync;
  const run = prototype.run;
  prototype.run = function (...values) {
    const isClaim = values[0] === "claimed" && this.sourceSQL.startsWith('update "channel_ingress_events" set "status"');
    return isClaim ? { changes: 0, lastInsertRowid: 0 } : run.apply(this, values);
  };
}

// A message is claimed from when it leaves the queue until its turn is recorded.
function countClaimed() {
  const { DatabaseSync } = process.getBuiltinModule("node:sqlite");
  const path = `${process.env.OPENCLAW_STATE_DIR}/state/openclaw.sqlite`;
  const database = new DatabaseSync(path, { readOnly: true, timeout: 1000 });
  try {
    const query = "SELECT count(*) AS claimed FROM channel_ingress_events WHERE status = 'claimed' AND claimed_at >= ?";
    return database.prepare(query).get(startedAt).claimed;
  } finally {
    database.close();
  }
}

async function finishTurns() {
  // A gateway that is still loading has started no turn.
  if (!globalThis[Symbol.for("openclaw.gatewayWorkAdmissionState")]) return;
  holdQueue();
  const deadline = Date.now() + WAIT_MS;
  const { createGatewayActiveWorkSnapshot } = await import(LIFECYCLE);
  const isBusy = () => countClaimed() > 0 || TURN_COUNTS.some((name) => createGatewayActiveWorkSnapshot().counts[name]);
  // Check twice, since a message is in no count for an instant between its claim and its turn.
  for (let idle = 0; idle < 2 && Date.now() < deadline; idle = isBusy() ? 0 : idle + 1) await sleep(50);
}

// OpenClaw's workers and child processes inherit the option that loads this file.
if (isMainThread && process.argv[2] === "gateway") {
  const emit = process.emit;
  let finished;
  process.emit = function (event, ...details) {
    if (event !== "SIGTERM") return emit.call(this, event, ...details);
    finished ??= finishTurns().catch((error) => console.error(`Portside cannot wait for turns to end: ${error.message}`));
    finished.then(() => emit.call(this, event, ...details));
    return true;
  };
}
