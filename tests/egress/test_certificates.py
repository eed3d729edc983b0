import os
import subprocess
import sys

import pytest
from cryptography import x509

from portside.egress.authority import create_ca, get_certificate
from tests.support.egress.rig import AUTHORITY, HOST, PLACEHOLDER, SECRET, fetch

NODE_CLIENT = """
const [proxy, host, port, path] = process.argv.slice(1);
require("http").request(proxy, {method: "CONNECT", path: `${host}:${port}`}).on("connect", (_, socket) => {
  const createConnection = () => require("tls").connect({socket, servername: host});
  require("https").get({host, port, path, createConnection}, reply => reply.pipe(process.stdout));
}).end();
"""


def test_the_certificate_comes_without_its_key():
    ca_pem = create_ca("a" * 63)
    assert "PRIVATE KEY" in ca_pem
    assert "PRIVATE KEY" not in get_certificate(ca_pem)
    assert ca_pem.startswith(get_certificate(ca_pem))


def test_a_leaf_is_valid_whatever_the_clock_said_when_it_was_made(rig):
    rig.start()
    leaf = x509.load_der_x509_certificate(rig.https().sock.getpeercert(binary_form=True))
    assert (leaf.not_valid_before_utc.year, leaf.not_valid_after_utc.year) == (2000, 2100)


def test_an_address_gets_a_certificate_too(rig):
    slot = rig.slot("path", "/bot", host="127.0.0.1")
    rig.start(rules=(rig.rule(host="127.0.0.1"),), credentials=(rig.credential(slot),))
    assert fetch(rig.https("127.0.0.1"), "/").status == 200


@pytest.mark.prepared
def test_curl_and_node_trust_the_leaf(rig, tmp_path):
    rig.start()
    proxy, path, ca = rig.relay(), f"/bot{PLACEHOLDER}/x", tmp_path / "ca.pem"
    ca.write_text(get_certificate(AUTHORITY))
    for command in (
        ["curl", "-qsS", "--proxy", proxy, "--cacert", ca, f"https://{HOST}:{rig.port}{path}"],
        ["node", "-e", NODE_CLIENT, proxy, HOST, str(rig.port), path],
    ):
        environment = {"PATH": os.environ["PATH"], "NODE_EXTRA_CA_CERTS": ca}
        assert subprocess.check_output(command, env=environment, timeout=30) == b"ok"
    assert [got["target"] for got in rig.requests] == [f"/bot{SECRET}/x"] * 2


def test_a_supervisor_whose_proxy_runs_elsewhere_loads_no_aiohttp_or_cryptography():
    code = "import sys, portside.supervisor.daemon.loop, portside.supervisor.daemon.managed_runner; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"aiohttp", "cryptography"} & set(loaded)
