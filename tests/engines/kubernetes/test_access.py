"""How the engine finds its cluster, against a server that answers who may do what, and lists things."""

import json
import socket
import ssl
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from portside import engines
from portside.domain.sandbox import EngineConfig
from portside.engines.kubernetes import helper_pods, kubeconfig, logs
from portside.errors import EngineUnreachable, Failure, UsageError

PLUGIN = """#!/bin/sh
case $KUBERNETES_EXEC_INFO in *k8s.io/v1\\"*) echo "{\\"status\\": {\\"token\\": \\"$(cat $TOKEN_FILE)\\"}}";; esac
"""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked = body.get("spec", {}).get("resourceAttributes", {})
        answer = json.dumps({"status": {"allowed": asked.get("subresource") not in self.server.denied}}).encode()
        self.send_response(201 if self.headers["Authorization"] == f"Bearer {self.server.token}" else 401)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def do_GET(self):
        kind = self.path.partition("?")[0].rpartition("/")[2]
        status, headers = self.server.troubles.pop(0) if self.server.troubles else (200, {})
        answer = json.dumps({"items": self.server.things.get(kind, []), "message": "leader changed"}).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(answer), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(answer)

    def do_DELETE(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.deleted.append("/".join(self.path.split("/")[-2:]))
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.token, server.denied = "first-token", ()
        server.troubles, server.things, server.deleted = [], {}, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def configure(folder, port, user=None, current="one"):
    """In two files, as KUBECONFIG allows."""
    contexts = [{"name": name, "context": {"cluster": "c", "user": "u", "namespace": name}} for name in ("one", "two")]
    (folder / "a").write_text(json.dumps({"current-context": current, "contexts": contexts}))
    cluster = {"server": f"http://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    users = [{"name": "u", "user": user or {"token": "first-token"}}]
    (folder / "b").write_text(json.dumps({"clusters": [{"name": "c", "cluster": cluster}], "users": users}))
    return {"KUBECONFIG": f"{folder}/a:{folder}/b", "PORTSIDE_REGISTRY": "r.example", "PORTSIDE_KUBE_ARCH": "amd64"}


def resolve(folder, given, had=None):
    return engines.get("kubernetes", folder, EngineConfig(had or {})).resolve_settings(given)


def engine(folder, given):
    return engines.get("kubernetes", folder, EngineConfig(resolve(folder, given)))


def test_a_sandbox_keeps_its_context_and_namespace(tmp_path):
    first = resolve(tmp_path, configure(tmp_path, 1))
    assert (first["PORTSIDE_KUBE_CONTEXT"], first["PORTSIDE_KUBE_NAMESPACE"]) == ("one", "one")
    later = configure(tmp_path, 1, current="two") | {"PORTSIDE_KUBE_NAMESPACE": "other"}
    assert resolve(tmp_path, later, first) == resolve(tmp_path, {}, first) == first


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PORTSIDE_REGISTRY", ""),
        ("PORTSIDE_REGISTRY", "me:password@r.example"),
        ("PORTSIDE_KUBE_NAMESPACE", "../other"),
        ("PORTSIDE_VOLUME_SIZE", "10"),
        ("PORTSIDE_STORAGE_CLASS", "Fast one"),
        ("PORTSIDE_BUILDER", "make"),
        ("PORTSIDE_KUBE_MEMORY_LIMIT", "4"),
    ],
)
def test_a_bad_variable_is_named(tmp_path, name, value):
    with pytest.raises(UsageError) as refusal:
        resolve(tmp_path, configure(tmp_path, 1) | {name: value})
    assert name in refusal.value.message + refusal.value.remedy


def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path):
    given = configure(tmp_path, 1)
    with pytest.raises(Failure, match=r"no context 'three'\. Its contexts: one, two"):
        resolve(tmp_path, given | {"PORTSIDE_KUBE_CONTEXT": "three"})
    (tmp_path / "b").write_text("users: [token: canary-value")
    with pytest.raises(Failure, match="cannot be read") as refusal:
        resolve(tmp_path, given)
    assert "canary" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("kind: Config\nusers:\n- name: a: canary\n", 3),
        ("kind: Config\nusers:\n\t- name: canary\n", 3),
        ("users:\n- name: a\n- user: {token: canary}\n", 3),
        ("kind: Config\nusers: canary\n", 2),
        ("canary\n", 1),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_malformed_kubeconfig_is_named_with_its_line(tmp_path, text, line, encoding):
    given = configure(tmp_path, 1)
    (tmp_path / "b").write_text(text, encoding)
    with pytest.raises(Failure, match=rf"{tmp_path}/b .*line {line}\b") as refusal:
        resolve(tmp_path, given)
    assert "canary" not in str(refusal.value)


def test_missing_rights_are_named(tmp_path, server):
    server.denied = ("exec",)
    with pytest.raises(Failure, match=r"lacks these rights:\n  pods/exec: get, create$"):
        engine(tmp_path, configure(tmp_path, server.server_port)).check_host()


def test_a_credential_plugin_is_asked_again_when_its_token_expires(tmp_path, server):
    (tmp_path / "plugin").write_text(PLUGIN)
    (tmp_path / "plugin").chmod(0o700)
    (file := tmp_path / "token").write_text(server.token)
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin"}
    plugin["env"] = [{"name": "TOKEN_FILE", "value": str(file)}]
    cluster = engine(tmp_path, configure(tmp_path, server.server_port, {"exec": plugin}))
    cluster.check_host()

    server.token = "second-token"
    with pytest.raises(EngineUnreachable, match="does not accept your credentials"):
        cluster.check_host()
    file.write_text(server.token)
    cluster.check_host()


def certificate(name, key, issuer_key, extension):
    """It has no key usage and no key identifiers, as MicroK8s made them."""
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, "ca"))
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(extension, critical=True).sign(issuer_key, hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.PEM)


def test_a_ca_that_kubectl_accepts_is_accepted_where_python_is_strict(tmp_path, server, monkeypatch):
    def strict_context(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    ca_key, key, other_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    names = x509.SubjectAlternativeName([x509.DNSName("cluster")])
    (tmp_path / "server.pem").write_bytes(certificate("cluster", key, ca_key, names) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    accept = server.get_request
    server.get_request = lambda: (tls.wrap_socket((pair := accept())[0], server_side=True), pair[1])
    given, document = configure(tmp_path, server.server_port), json.loads((tmp_path / "b").read_text())
    cluster = {"server": f"https://127.0.0.1:{server.server_port}", "certificate-authority": "ca.pem"}
    document["clusters"][0]["cluster"] = cluster | {"tls-server-name": "cluster"}
    (tmp_path / "b").write_text(json.dumps(document))

    (tmp_path / "ca.pem").write_bytes(certificate("ca", ca_key, ca_key, x509.BasicConstraints(True, None)))
    assert engine(tmp_path, given).list_resources() == []
    (tmp_path / "ca.pem").write_bytes(certificate("ca", other_key, other_key, x509.BasicConstraints(True, None)))
    with pytest.raises(EngineUnreachable, match="CERTIFICATE_VERIFY_FAILED"):
        engine(tmp_path, given).list_resources()


def test_the_namespaces_bounds_are_read_unless_that_is_forbidden(tmp_path, server):
    server.things["limitranges"] = [{"spec": {"limits": [{"type": "Container", "max": {"memory": "1Gi"}}]}}]
    given = configure(tmp_path, server.server_port)
    with pytest.raises(Failure, match="leaves it 1024 MB"):
        engine(tmp_path, given).require_memory("OpenClaw", 1500)
    server.troubles += [(403, {})] * 2
    engine(tmp_path, given).require_memory("OpenClaw", 1500)
    with pytest.raises(UsageError, match="its limit is 512 MB"):
        engine(tmp_path, given | {"PORTSIDE_KUBE_MEMORY_LIMIT": "512Mi"}).require_memory("OpenClaw", 1500)


def test_a_silent_server_is_unreachable_and_not_an_absent_sandbox(tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "TIMEOUT", httpx2.Timeout(0.1))
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(EngineUnreachable, match="does not answer"):
        engine(tmp_path, configure(tmp_path, silent.getsockname()[1])).get_status("portside-0123456789ab")


def test_a_busy_server_is_asked_again_when_it_says(tmp_path, server):
    server.troubles += [(429, {"Retry-After": 0}), (500, {"Retry-After": 0})]
    assert engine(tmp_path, configure(tmp_path, server.server_port)).list_resources() == []


@pytest.mark.parametrize("trouble", [(500, {}), (408, {}), (520, {}), (429, {"Retry-After": 3600})], ids=str)
def test_a_failing_server_is_unreachable_so_that_no_supervisor_ends_its_agent(tmp_path, server, trouble):
    server.troubles.append(trouble)
    with pytest.raises(EngineUnreachable, match="leader changed"):
        engine(tmp_path, configure(tmp_path, server.server_port)).get_status("portside-ada")


def test_a_killed_probes_objects_are_removed_and_a_live_probes_are_kept(tmp_path, server):
    def thing(name, made, phase=""):
        return {"metadata": {"name": name, "uid": name, "creationTimestamp": made}, "status": {"phase": phase}}

    old, new = "2020-01-01T00:00:00Z", datetime.now(UTC).isoformat()
    pods = [("ended", new, "Succeeded"), ("stuck", old, "Pending"), ("due", new, "Pending"), ("busy", old, "Running")]
    policies = [*pods, ("alone", old), ("early", new)]
    server.things |= {"pods": [thing(*each) for each in pods], "networkpolicies": [thing(*each) for each in policies]}
    objects = engine(tmp_path, configure(tmp_path, server.server_port))._objects("portside-probe-1")

    with helper_pods.run_pods(objects, []):
        assert set(server.deleted) == {
            *(f"pods/{name}" for name in ("ended", "stuck")),
            *(f"networkpolicies/{name}" for name in ("ended", "stuck", "alone")),
        }


def test_a_crashed_containers_log_is_read_before_the_pods_status_shows_the_crash():
    def send(_method, _path, params):
        printed = b"2026-01-01T00:00:01Z first\n" if params["previous"] else b"2026-01-01T00:00:02Z second\n"
        return httpx2.Response(200, content=printed)

    objects = Mock(api=Mock(send=send))
    objects.get_pod.return_value = {"status": {"containerStatuses": [{"name": "agent", "state": {"running": {}}}]}}
    assert [line.text for line in logs.read(objects, 0)] == ["first", "second"]


def test_without_the_extra_it_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightkube", None)
    with pytest.raises(Failure) as refusal:
        engines.get("kubernetes", tmp_path)
    assert "[kubernetes]" in refusal.value.text
