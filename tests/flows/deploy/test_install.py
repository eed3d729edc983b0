"""An install uses its sandbox's proxy and CA, and shows progress."""

from portside import agents
from portside.commands import run
from portside.errors import Failure
from tests.support.harness.user import PLUGINS
from tests.support.standins.internet import Page
from tests.support.standins.service import wait_for

FETCH = "import urllib.request; urllib.request.urlretrieve('https://packages.example/', 'fetched')"


def test_a_package_manager_gets_the_remembered_proxy_and_ca_and_a_log_shows_progress(world, monkeypatch, capsys):
    world.internet.mount(Page("packages.example", "a package"))
    world.save_only()
    monkeypatch.syspath_prepend(PLUGINS)
    for name in ("HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    said = []

    def progress_was_shown():
        said.append(capsys.readouterr().err)
        return "Installing: Tiny (" in "".join(said)

    def install(cache, version, channels):
        assert cache.env["HTTPS_PROXY"] == world.internet.proxy_url
        cache.ensure("tiny", "Tiny", lambda folder: cache.run("Tiny", ["python3", "-c", FETCH], folder))
        wait_for(progress_was_shown, 10, "a line of progress")
        raise Failure(f"It got {(cache.root / 'tiny' / 'fetched').read_text()}.", "That will do.")

    monkeypatch.setattr(agents.get("tiny"), "install", install)

    assert run(["start", "ada"]) == 1
    assert "It got a package." in capsys.readouterr().err
