"""A private folder of the user's, whatever their uid."""

import os
import tempfile

from portside import engines
from portside.engines.image_layout import UID
from tests.support.contract.engine_world import replies
from tests.support.harness.state import entry


def test_the_agent_writes_to_a_share_or_the_engine_says_why_not(user, platform, bot):
    (folder := user.folder / "drafts, 2").mkdir(0o700, exist_ok=True)
    if platform.is_cluster:
        assert "cluster" in user.run("share", "ada", folder, "--write", code=2).err
        return
    if platform.keeps_running and os.getuid() == 0:
        # The agent never runs as root, so root's own folders are closed to it.
        assert f"chown -R {UID}" in user.run("share", "ada", folder, "--write", code=2).err
        assert user.json("status", "ada")["shares"] == []
        os.chown(folder, UID, UID)

    user.run("share", "ada", folder, "--write")
    user.inside("ada", "echo mine > '/shared/drafts, 2/draft'")
    # Under some engines, files are copied from within the agent's own container, where this link leads somewhere.
    user.inside("ada", "ln -s '/shared/drafts, 2' way")
    for paths in (["ada:way/draft", "taken"], [folder / "draft", "ada:way/second"]):
        assert "outside the agent's home" in user.run("cp", *paths, code=2).err
    sandbox = entry(user)
    engine = engines.get(sandbox.engine, user.state, sandbox.record.engine_config)
    with tempfile.TemporaryFile() as packed:
        engine.export_state(sandbox.instance, ["way/*"], packed)
        packed.seek(0)
        assert b"draft" not in packed.read()
    engine.import_state(sandbox.instance, ["way/*", "way"], None)
    user.run("share", "ada", folder, "--remove")

    assert (folder / "draft").read_text() == "mine\n"
    assert (folder / "draft").stat().st_uid == folder.stat().st_uid
    assert replies(bot)
