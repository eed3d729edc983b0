"""Tool keys as an import finds them, and what doctor says of keys, overrides and shares."""

import json

from portside.domain.sandbox import Share
from portside.files import make_private_dir
from portside.flows.deploy.agent_settings import get_overrides_path
from portside.services import Services
from portside.store import Store
from tests.support.harness.findings import only, save
from tests.support.harness.nemoclaw import row, write

BRAVE, GITHUB, OTHER = "BSA" + "b7Rv" * 7, "ghp_" + "g1Hb" * 9, "tvly-" + "o7Hr" * 8


def imported(world, source):
    """The values by variable, and what was said."""
    world.canaries += [BRAVE, GITHUB, OTHER]
    user = world.user
    said = user.json("doctor", "migrate", "--yes", "--from", source)["items"]
    assert not user.leaks()
    again = user.json("doctor", "migrate", "--yes", "--from", source)
    assert again["items"][0]["outcome"] == "unchanged"
    services = Services(Store(user.state))
    sandbox = services.store.get(said[0]["sandbox"])
    assert all(key.variable in said[0]["note"] for key in sandbox.record.tool_keys)
    left = " ".join(item["note"] for item in said if item["outcome"] == "skipped")
    return {key.variable: services.get_private_text(sandbox, key.hash) for key in sandbox.record.tool_keys}, left


def test_openclaws_keys_come_from_its_settings_and_variables(world, tmp_path):
    (old := tmp_path.parent / f"{tmp_path.name}-old" / ".openclaw").mkdir(parents=True)
    search = {"apiKey": BRAVE, "perplexity": {"apiKey": OTHER, "baseUrl": "https://gateway.example"}}
    (old / "openclaw.json").write_text(json.dumps({"gateway": {}, "tools": {"web": {"search": search}}}))
    (old / ".env").write_text(f"GH_TOKEN={GITHUB}\n")
    keys, left = imported(world, old)
    assert keys == {"BRAVE_API_KEY": BRAVE, "GH_TOKEN": GITHUB}
    assert "tools.web.search.perplexity is for another server" in left
    assert "search.apiKey" not in left
    assert "GH_TOKEN" not in left


def test_hermes_binds_a_key_for_another_server_to_that_server(world, tmp_path):
    (old := tmp_path / ".hermes").mkdir()
    (old / ".env").write_text(
        f"BRAVE_SEARCH_API_KEY={BRAVE}\nTAVILY_API_KEY={OTHER}\n"
        f"FIRECRAWL_API_KEY={GITHUB}\nFIRECRAWL_API_URL=https://crawl.example\n"
    )
    keys, left = imported(world, old)
    assert keys == {"BRAVE_SEARCH_API_KEY": BRAVE, "TAVILY_API_KEY": OTHER, "FIRECRAWL_API_KEY": GITHUB}
    (sandbox,) = Store(world.user.state).list_all()
    assert [key.host for key in sandbox.record.tool_keys if not key.preset] == ["crawl.example"]
    assert "BRAVE" not in left


def test_nemoclaws_keys_come_from_its_credentials(world, tmp_path):
    write(old := tmp_path / "old", {"ada": row()})
    credentials = {"BRAVE_API_KEY": BRAVE, "GITHUB_TOKEN": GITHUB}
    (old / "credentials.json").write_text(json.dumps(credentials | {"GEMINI_API_KEY": OTHER}))
    assert imported(world, old)[0] == credentials


def test_a_token_in_the_overrides_is_named_by_its_path(world, user):
    world.canaries.append(GITHUB)
    world.save_only(agent="openclaw")
    services = Services(Store(user.state))
    path = get_overrides_path(services, services.store.get("ada"))
    make_private_dir(path.parent)
    path.touch(0o600)
    path.write_text(json.dumps({"skills": {"entries": {"issues": {"apiKey": GITHUB}}}}))
    finding = only(user, "sandbox.overrides-token", "--offline", severity="warning")
    assert "skills.entries.issues.apiKey" in finding["message"]


def test_credentials_that_were_shared_without_force_are_named_until_it_is_given(world, user):
    world.save_only()
    keys = user.folder / "home/.ssh"
    keys.mkdir()
    save(user, Store(user.state).get("ada").with_record(shares=(Share(str(keys), ".ssh"),)))
    finding = only(user, "sandbox.share-exposed", "--offline", severity="warning")
    assert "credentials" in finding["message"] and "--force" in finding["remedy"]
    user.run("share", "ada", keys, "--force")
    assert "sandbox.share-exposed" not in user.run("doctor", "--offline", "--json").out


def test_a_share_that_is_gone_and_a_key_whose_host_is_denied(world, user, tmp_path):
    world.save_only()
    store, gone = Store(user.state), tmp_path / "my notes"
    save(user, store.get("ada").with_record(shares=(Share(str(gone), "notes"),)))
    finding = only(user, "sandbox.share-unavailable", "--offline", severity="warning")
    assert f"portside share ada '{gone}' --remove" in finding["remedy"]
    gone.mkdir()
    user.run("secrets", "add", "ada", "BRAVE_API_KEY", BRAVE_API_KEY=BRAVE)
    sandbox = store.get("ada")
    save(user, sandbox.with_record(denied_hosts=("*.brave.com",)))
    only(user, "key.denied", "--offline", severity="warning")
