import re

from tests.support.harness.old_openclaw import KEY, TOKEN, Install
from tests.support.harness.user import ROOT


def test_the_readme_shows_what_a_migration_prints(user):
    old = Install(user.folder / "home")
    telegram = {"botToken": TOKEN, "dmPolicy": "allowlist", "allowFrom": [42]}
    model = {"defaults": {"model": "openai/gpt-5-mini"}}
    old.write("openclaw.json", {"agents": model, "channels": {"telegram": telegram}})
    old.write(".env", f"OPENAI_API_KEY={KEY}\n")
    old.write("workspace/MEMORY.md", "The zebrafish is Quentin.")

    command, sample = re.search(r"(?s)\n\$ portside (.*?)\n(.*?)\n\.\.\.\n", (ROOT / "README.md").read_text()).groups()
    words = sample.split()
    assert user.run(*command.split()).out.split()[: len(words)] == words
