"""What is said of an engine. tests/contract has the engines themselves."""

import json
import sys
from dataclasses import replace

from click import unstyle

from portside.commands.ui.findings import print_findings
from portside.doctor.checks import engine
from portside.domain.lifecycle import State
from portside.domain.sandbox import EngineConfig
from portside.engines.base import EngineResource
from portside.engines.kubernetes import settings
from portside.store import Store, StoreInspector
from tests.support.harness.findings import diagnose, faults, save
from tests.support.harness.state import entry
from tests.support.standins.webhooks import free_port

INSTANCE = "portside-3fa9c2d1e0b7"


def test_a_command_that_removes_an_orphan_is_whole_on_a_narrow_screen(user, monkeypatch, capsys):
    removals = [f"kubectl --context company-cluster --namespace agents delete {kind}/{INSTANCE}" for kind in "ab"]
    things = [
        EngineResource(INSTANCE, "storage", "b", removals[1]),
        EngineResource(INSTANCE, "agent", "a", removals[0]),
    ]
    (finding,) = engine._find_strays("kubernetes", things, StoreInspector(user.state), None)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "60")

    print_findings([finding])

    assert [line.strip() for line in unstyle(capsys.readouterr().out).splitlines()[-3:-1]] == removals
    assert finding.to_json()["remedy"].endswith(f"with the agent's files: {'; '.join(removals)}")


def test_no_image_is_called_missing_while_its_cluster_gives_no_answer(world, user):
    world.save_only(agent="openclaw")
    access = {
        "contexts": [{"name": "away", "context": {"cluster": "away", "user": "me"}}],
        "clusters": [{"name": "away", "cluster": {"server": f"https://127.0.0.1:{free_port()}"}}],
        "users": [{"name": "me", "user": {"token": "made-up"}}],
    }
    (user.folder / "kubeconfig").write_text(json.dumps(access))
    placed = {
        settings.KUBECONFIG: str(user.folder / "kubeconfig"),
        settings.CONTEXT: "away",
        settings.NAMESPACE: "agents",
        settings.REGISTRY: "registry.example/team",
        settings.OWNER: "me",
        settings.ARCHITECTURE: "amd64",
    }
    ada = replace(entry(user), engine="kubernetes")
    ada = ada.with_record(engine_config=EngineConfig(placed, "of-an-earlier-release"), running=True)
    save(user, ada.with_record(state=State.BUILT, ca_hash=Store(user.state).secrets.put(ada.id, "a key")))

    findings = diagnose(user, "ada", "--offline", code=1)

    assert faults(findings) == ["engine.unreachable"]
    assert {"sandbox.unknown", "agent.unchecked"} <= {each["id"] for each in findings}
