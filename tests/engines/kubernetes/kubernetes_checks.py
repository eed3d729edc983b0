"""What only a cluster does, at the engine's interface. The contract suite has the rest."""

import json
import os
import re
import secrets
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from portside import engines
from portside.domain.sandbox import EngineConfig
from portside.egress import authority, policy_codec
from portside.egress.policy import ProxyPolicy
from portside.engines.base import BuildOptions, ImageSpec
from portside.engines.kubernetes import probe
from portside.errors import Failure
from portside.spec import HOME, RUNS_VIEW, LaunchSpec
from tests.support import rigs
from tests.support.harness.user import ROOT
from tests.support.rigs import kube_firewall
from tests.support.standins.service import wait_for

IDLE = ("sh", "-c", "trap exit TERM; sleep 3600 & wait")
LAUNCH = LaunchSpec(IDLE, {"HOME": HOME, "PATH": "/usr/bin:/bin"}, {}, {"live": "1"}, hot_reloaded=frozenset({"live"}))
POLICY = policy_codec.dump(ProxyPolicy(authority.create_ca("checks")), 1)
ASK_PROXY = "import urllib.request as web; web.urlopen('http://127.0.0.1:3128/via/nothing/')"


def kubectl(*arguments, document=None):
    text = json.dumps(document) if document else None
    return subprocess.run(["kubectl", *arguments], input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def engine_config(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    settings = engines.get("kubernetes", home).resolve_settings(os.environ)
    options = BuildOptions(rigs.build_variables(), rigs.TRUSTED.read_text())
    return EngineConfig(
        settings, engines.get("kubernetes", home, EngineConfig(settings)).build_image(ImageSpec(), options)
    )


@pytest.fixture
def engine(tmp_path, engine_config):
    return engines.get("kubernetes", tmp_path, engine_config)


@pytest.fixture
def instance(engine):
    yield (name := f"portside-{secrets.token_hex(6)}")
    engine.destroy(name)
    assert engine.list_resources() == []


def run_script(engine, instance, script):
    result = wait_for(lambda: engine.capture(instance, ["sh", "-c", script], 60), 120)
    return result.stdout + result.stderr


def test_the_probe_tells_an_enforced_policy_from_an_ignored_one(engine, engine_config):
    assert engine.find_isolation_gap() == probe.UNENFORCED
    with kube_firewall.enforced({"portside.home": engine_config.settings["home"]}):
        assert engine.find_isolation_gap() == ""
    assert engine.list_resources() == []


def test_a_crashing_revision_is_replaced_and_a_new_pod_has_what_was_pushed(engine, instance, engine_config):
    with kube_firewall.enforced({"portside.home": engine_config.settings["home"]}):
        engine.apply_policy(instance, POLICY)
        engine.ensure_agent(instance, replace(LAUNCH, command=("sh", "-c", "exit 3")))
        wait_for(lambda: (seen := engine.get_status(instance)).restarts > 1 and seen.exit_code == 3, 120)

        engine.ensure_agent(instance, LAUNCH)
        engine.ensure_agent(instance, replace(LAUNCH, settings={"live": "2"}))
        engine.publish_view(instance, "runs.json", "runs")
        kubectl("delete", "pod", f"{instance}-agent-0")

        assert run_script(engine, instance, f"cat /etc/portside/live {RUNS_VIEW}") == "2runs"
        assert "HTTP Error 40" in run_script(engine, instance, f'python3 -c "{ASK_PROXY}"')


def test_the_log_has_what_the_agent_said_before_it_crashed(engine, instance):
    script = f"if ! test -e mark; then touch mark; echo first; exit 3; fi; echo second; {IDLE[2]}"
    engine.apply_policy(instance, POLICY)
    engine.ensure_agent(instance, replace(LAUNCH, command=("sh", "-c", script)))

    def printed(after=0):
        return [line for line in engine.read_logs(instance, after) if line.source == "agent"]

    wait_for(lambda: "second" in [line.text for line in printed()], 120)
    first, second = printed()
    assert (first.text, printed(first.at)) == ("first", [second])


def test_an_image_that_cannot_be_pulled_is_named(tmp_path, engine_config, instance):
    engine = engines.get("kubernetes", tmp_path, replace(engine_config, image=f"{engine_config.image}-missing"))
    with pytest.raises(Failure, match="its image cannot be pulled"):
        engine.apply_policy(instance, POLICY)


def test_a_wrong_storage_class_is_named_and_can_be_corrected(tmp_path, engine_config, instance):
    def using(name):
        settings = {**engine_config.settings, "PORTSIDE_STORAGE_CLASS": name}
        engine = engines.get("kubernetes", tmp_path, replace(engine_config, settings=settings))
        engine.apply_policy(instance, POLICY)
        engine.ensure_agent(instance, LAUNCH)
        return engine

    seen = using("missing").get_status(instance)
    assert (seen.agent, "not bound" in seen.reason, '"missing" not found' in seen.reason) == ("stuck", True, True)
    assert run_script(using("standard"), instance, "pwd") == f"{HOME}\n"


def test_an_object_with_our_name_and_not_our_labels_is_left_alone(engine, instance):
    name = f"{instance}-policy"
    kubectl("create", "secret", "generic", name, "--from-literal=theirs=1")
    try:
        with pytest.raises(Failure, match="not this sandbox's"):
            engine.apply_policy(instance, POLICY)
        engine.destroy(instance)
        assert json.loads(kubectl("get", "secret", name, "-ojson"))["data"] == {"theirs": "MQ=="}
    finally:
        kubectl("delete", "secret", name)


def test_the_manifests_run_with_secrets_from_elsewhere(engine, instance):
    engine.apply_policy(instance, POLICY)
    kept = json.loads(kubectl("get", "secrets", "-l", f"portside.instance={instance}", "-ojson"))["items"]
    engine.destroy(instance)
    kept = [each | {"metadata": {key: each["metadata"][key] for key in ("name", "labels")}} for each in kept]

    everything = {"apiVersion": "v1", "kind": "List", "items": kept + engine.build_manifests(instance, LAUNCH)}
    kubectl("apply", "--server-side", "-f-", document=everything)

    wait_for(lambda: "HTTP Error 40" in run_script(engine, instance, f'python3 -c "{ASK_PROXY}"'), 120)


def test_the_documented_role_is_enough(tmp_path, engine_config, instance):
    admin = os.environ["PORTSIDE_TEST_ADMIN_KUBECONFIG"]
    config = json.loads(Path(admin).read_text())
    config["users"][0]["user"]["as"] = instance
    (tmp_path / "config").write_text(json.dumps(config))
    settings = {**engine_config.settings, "KUBECONFIG": str(tmp_path / "config")}
    engine = engines.get("kubernetes", tmp_path, replace(engine_config, settings=settings))
    with pytest.raises(Failure, match="statefulsets: get, list, create, patch, delete"):
        engine.check_host()

    page = (ROOT / "docs/guides/run-on-kubernetes.md").read_text()
    role = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]) | {"metadata": {"name": instance}}
    kubectl("--kubeconfig", admin, "create", "-f-", document=role)
    kubectl("--kubeconfig", admin, "create", "rolebinding", instance, "--role", instance, "--user", instance)
    try:
        engine.check_host()
        engine.apply_policy(instance, POLICY)
        engine.ensure_agent(instance, LAUNCH)
        assert run_script(engine, instance, "echo hello > /proc/1/fd/1; pwd") == f"{HOME}\n"
        wait_for(lambda: "hello" in [line.text for line in engine.read_logs(instance, 0)])
        assert engine.run_isolated(instance, LAUNCH, ["cat", "/etc/portside/live"], 60).stdout == "1"
        engine.destroy(instance)
    finally:
        kubectl("--kubeconfig", admin, "delete", "role,rolebinding", instance)
