"""When drain.mjs passes SIGTERM on. test_no_message_lost.py tries it in the real gateway."""

import subprocess
from pathlib import Path

import pytest

from portside.agents.openclaw import runtime
from tests.support.harness.user import CACHE

GATEWAY = """
import { DatabaseSync } from "node:sqlite";
import { setTimeout as sleep } from "node:timers/promises";
globalThis[Symbol.for("openclaw.gatewayWorkAdmissionState")] = {};
globalThis.counts = {};
process.on("SIGTERM", () => console.log("signalled"));

const database = new DatabaseSync("state/openclaw.sqlite", { timeout: 5000 });
database.exec(`CREATE TABLE channel_ingress_events (status, claimed_at);
  INSERT INTO channel_ingress_events VALUES ('claimed', ${Date.now()}), ('claimed', 0), ('pending', NULL)`);
process.kill(process.pid, "SIGTERM");
await sleep(400);
const claim = database.prepare('update "channel_ingress_events" set "status" = ? where "status" = ?');
console.log(`claimed ${claim.run("claimed", "pending").changes} more`);
counts.embeddedRuns = 1;
database.exec("DELETE FROM channel_ingress_events WHERE claimed_at > 0");
await sleep(400);
counts.embeddedRuns = 0;
console.log("answered");
"""


@pytest.mark.prepared
def test_the_gateway_is_signalled_once_a_claimed_message_has_had_its_turn_and_claims_no_more(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "dist/cli").mkdir(parents=True)
    lifecycle = "export const createGatewayActiveWorkSnapshot = () => ({ counts });"
    (tmp_path / "dist/cli/gateway-lifecycle.runtime.js").write_text(lifecycle)
    (tmp_path / "openclaw.mjs").write_text(GATEWAY)
    node = runtime.get_mounts(CACHE, runtime.PINNED_VERSION)[runtime.NODE_FOLDER] / "bin/node"
    command = [node, "--import", Path(runtime.__file__).with_name("drain.mjs"), "openclaw.mjs", "gateway"]
    variables = {"OPENCLAW_STATE_DIR": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=20, check=True)
    assert done.stdout.splitlines() == ["claimed 0 more", "answered", "signalled"]
