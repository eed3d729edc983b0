"""Enrolling Google Chat, and keeping its key outside."""

import base64
import json
import time

import pytest

from portside import channels
from portside.errors import CredentialRejected, ProviderFailure, Unreachable, UsageError
from portside.flows.core.inputs import clean_input, read_env_file
from portside.net.client import Http
from portside.net.proxy_settings import ProxySettings
from portside.parsing import service_account
from portside.plan.types import hash_text
from tests.support.harness.state import staged
from tests.support.harness.terminal import Terminal, pasted
from tests.support.standins.googlechat import SCOPE, TOKEN_URL, GoogleChat
from tests.support.standins.webhooks import Key

MANIFEST = channels.get_manifest("googlechat")


@pytest.fixture
def google(world):
    google = world.internet.mount(GoogleChat())
    world.canaries += google.secrets
    return google


def cleaned(raw):
    return clean_input(MANIFEST, MANIFEST.secrets[0], str(raw))


def prove(world, google, key_file=None, **settings):
    http = Http(ProxySettings(world.internet.proxy_url, ca_pem=world.internet.ca_file.read_text()))
    values = {"serviceAccount": json.dumps(key_file or google.key_file()), "audience": google.audience, **settings}
    return channels.get_adapter("googlechat").verify(http, MANIFEST.with_defaults(values))


def test_a_key_file_has_one_form_however_it_was_saved(tmp_path):
    document = GoogleChat().key_file()
    line, pretty = json.dumps(document), json.dumps(dict(reversed(document.items())), indent=2) + "\n"
    given = [line, pretty, f"\ufeff'{line}'", pretty.replace("  ", "\u00a0\u00a0")]
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"):
        path = tmp_path / f"my key {encoding}.json"
        path.write_bytes(pretty.replace("\n", "\r\n").encode(encoding))
        given += [path, f"'{path}' ", str(path).replace(" ", "\\ ")]
    escaped = line.replace('"', '\\"')
    (tmp_path / "env").write_text(f"BARE={line}\nSINGLE='{pretty}'\nDOUBLE=\"{escaped}\"\n")
    (form,) = {cleaned(raw) for raw in [*given, *read_env_file(tmp_path / "env").values()]}
    assert json.loads(form) == document


def test_a_refusal_says_why_and_repeats_nothing(tmp_path):
    google = GoogleChat()
    document = google.key_file()
    line = json.dumps(document)
    for raw, reason in [
        (line[:-40], "cut short"),
        (line * 2, "pasted twice"),
        ('{"a":' * 3000, "not JSON"),
        (json.dumps({"installed": document}), "OAuth client"),
        (json.dumps(document | {"client_email": 7}), "has no client_email"),
        (json.dumps(document | {"private_key": google.key.pem[:900]}), "damaged"),
        (json.dumps(document | {"more": "x" * 20000}), "16 KiB"),
        (google.key.pem, "neither JSON nor the path"),
        (base64.b64encode(line.encode()).decode() * 3, "neither JSON nor the path"),
        (tmp_path, "neither JSON nor the path"),
        ("~nobody-at-all/\0", "neither JSON nor the path"),
    ]:
        with pytest.raises(UsageError, match=reason) as refusal:
            cleaned(raw)
        assert str(raw)[:20] not in refusal.value.message + refusal.value.remedy


def test_verify_names_the_account_or_what_is_wrong(world, google):
    proof = prove(world, google, google.key_file() | {"token_uri": "https://elsewhere.example/token"})
    assert (proof.identity, proof.problems) == (google.account, ())
    with pytest.raises(CredentialRejected, match="rejected the key"):
        prove(world, google, google.key_file(Key()))
    with pytest.raises(CredentialRejected, match="does not know"):
        prove(world, google, google.key_file() | {"client_email": "gone@project.iam.gserviceaccount.com"})
    google.api_enabled = False
    problems = prove(world, google, audience="123456789").problems
    assert [problem.id for problem in problems] == ["channel.missing-scope", "channel.wrong-audience"]
    google.clock_ahead = 7200
    with pytest.raises(ProviderFailure, match="clock"):
        prove(world, google)
    world.internet.fault("oauth2.googleapis.com", "html")
    with pytest.raises(Unreachable):
        prove(world, google)


def test_onboarding_takes_a_pasted_file_and_knows_it_again_by_its_path(world, user, google):
    world.save_only()
    pretty = json.dumps(google.key_file(), indent=2)
    with Terminal(user, "channels", "add", "ada", "googlechat", **world.internet.environment) as terminal:
        terminal.answer("key file", pasted(pretty))
        terminal.answer("public URL", google.audience)
        terminal.answer("users", "ada@example.com")
        assert f"Point {google.audience} at http://127.0.0.1:3979/googlechat" in terminal.finish()
    (user.folder / "key.json").write_text(pretty)
    again = user.run("channels", "add", "ada", "googlechat", GOOGLECHAT_SERVICE_ACCOUNT="key.json")
    assert "is not the token" not in again.text
    assert user.leaks() == []


def test_the_proxy_signs_its_own_claims_for_the_decoy_alone(world, user, google):
    world.onboard()
    user.run("channels", "add", "ada", "googlechat", "--no-verify", **google.answers)

    def held():
        return json.loads(user.inside("ada", "cat /etc/portside/tiny.json"))["channels"]["googlechat"]["serviceAccount"]

    def exchange(key_file, url=TOKEN_URL):
        signed = service_account.sign_assertion(
            key_file, TOKEN_URL, "https://www.googleapis.com/auth/cloud-platform", time.time()
        )
        answer = user.inside("ada", f"curl -s -d grant_type={service_account.GRANT} -d assertion={signed} {url}")
        return "access_token" in answer, signed.encode() in google.requests[-1].body

    decoy = held()
    assert exchange(decoy) == (True, False)
    assert {claims["scope"] for claims in google.granted} == {SCOPE}
    assert exchange(service_account.build_decoy("another@portside.invalid", TOKEN_URL)) == (False, False)
    user.run("network", "mode", "ada", "open")
    assert exchange(decoy, "https://oauth2.googleapis.com/revoke") == (False, True)
    assert exchange(service_account.build_decoy("another@portside.invalid", TOKEN_URL)) == (False, True)

    google.key = Key()
    assert exchange(decoy) == (False, False)
    assert "rejects the token" in user.json("status", "ada")["channels"][0]["problem"]
    user.run("channels", "rotate", "ada", "googlechat", "--no-verify", **google.answers)
    assert held() == decoy
    assert exchange(decoy) == (True, False)
    assert user.leaks() == []


def test_a_staged_plan_matches_an_exported_key_file(world, user, google):
    world.save_only()
    user.run("channels", "add", "ada", "googlechat", "--no-verify", **google.answers)
    plan, key_file = user.json("plan", "ada"), json.dumps(google.key_file(Key()), indent=2)
    (binding,) = [each for each in plan["credentialBindings"] if each["channelId"] == "googlechat"]
    binding["credentialHash"] = hash_text(cleaned(key_file))
    (user.folder / "key.json").write_text(key_file)

    assert "would need" in user.run("rebuild", "ada", "--dry-run", **staged(plan)).err
    for given in (key_file, "key.json"):
        said = user.run("rebuild", "ada", "--dry-run", GOOGLECHAT_SERVICE_ACCOUNT=given, **staged(plan)).err
        assert "would need" not in said
