// Prints the gateway's own report on its channels. /readyz is not enough: it says ready while a channel fails.
// A caller who can wait gets no report until the config file, as it is now, is in force.
import { connect } from "./gateway.mjs";

const { readFileSync, statSync } = process.getBuiltinModule("node:fs");

const WAIT_MS = Number(process.argv[2] ?? 0) * 1000;
const CONFIG = process.env.OPENCLAW_CONFIG_PATH;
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

async function countTurns(call) {
  try {
    // This call changes nothing. It counts the work that a restart would cut off.
    const { embeddedRuns = 0, cronRuns = 0 } = (await call("gateway.restart.preflight"))?.counts ?? {};
    return embeddedRuns + cronRuns;
  } catch (error) {
    // A version that lacks this call still has a report to give.
    if (error.refusal) return 0;
    throw error;
  }
}

async function readReport() {
  const { hello, call, close } = await connect();
  try {
    // config.get takes half a second, so it is skipped unless the config changed after the boot.
    const rewritten = statSync(CONFIG).mtimeMs > Date.now() - hello.snapshot.uptimeMs;
    if (WAIT_MS && rewritten && !isApplied(await call("config.get"))) throw new Error("The config is not in force.");
    return { ...(await call("channels.status")), turns: await countTurns(call) };
  } finally {
    close();
  }
}

function ask() {
  readReport().then(
    (report) => process.stdout.write(JSON.stringify(report), () => process.exit(0)),
    () => (Date.now() - started < WAIT_MS ? setTimeout(ask, 250) : process.exit(1)),
  );
}

ask();
