"""No command puts a sandbox's data, or the power to run a command on the host, within another agent's reach."""

from dataclasses import replace

import pytest
import yaml

from portside.domain.sandbox import Share
from portside.errors import UsageError
from portside.flows.backup.create import back_up, offer_backup
from portside.flows.backup.output_file import OutputFile
from portside.flows.batch.backup import back_up_all
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.fleet.plan import make_plan
from portside.legacy.eject import eject
from portside.services import Services
from tests.flows.fleet.test_round_trip import Silent, apply

BOT = {"channels": {"telegram": {"allowedIds": [42], "botToken": "BOT"}}}


@pytest.fixture
def shared(tmp_path):
    (folder := tmp_path / "shared").mkdir()
    (tmp_path / "link").symlink_to(folder)
    return folder


@pytest.fixture
def context(tmp_path, shared):
    """Ada can write the shared folder, and Bob cannot see it."""
    text = "sandboxes: {ada: {shares: [{path: shared, write: true}]}, bob: {}}"
    apply(services := Services.from_env(), text, tmp_path, {})
    return Context(services, Silent(), {})


def plan(context, path, sandboxes, env_file=None):
    text = yaml.safe_dump({"sandboxes": sandboxes, "secrets": {"BOT": {"command": ["/bin/true"]}}})
    return make_plan(context, text, path, start=False, env_file=env_file)


@pytest.mark.parametrize(
    "write",
    [
        lambda context, path: back_up(context, "bob", path, with_secrets=False),
        lambda context, path: back_up_all(context, path, with_secrets=False),
        lambda context, path: eject(context, "bob", path, with_secrets=False),
        lambda context, path: eject(context, "ada", path, with_secrets=True),
    ],
)
def test_nothing_is_written_where_an_agent_should_not_read_it(context, tmp_path, shared, write):
    with pytest.raises(UsageError, match="shared with ada"):
        write(context, str(tmp_path / "link" / "out"))
    assert list(shared.iterdir()) == []


def test_a_sandbox_may_see_its_own_backup(context, shared):
    assert OutputFile(context, str(shared / "ada.backup"), "ada").path.parent == shared


def test_the_offer_before_destroy_asks_for_another_place(context, shared):
    prompter, answers, warnings = Silent(), iter([str(shared / "bob.backup")]), []
    prompter.confirm, prompter.text = lambda *_: True, lambda *_: next(answers)
    prompter.warn = lambda text, *_, **__: warnings.append(text)
    with pytest.raises(StopIteration):
        offer_backup(replace(context, prompter=prompter), context.services.store.get("bob"))
    assert "shared with ada" in warnings[0]


def test_a_new_share_of_the_fleet_file_or_env_file_needs_force(tmp_path, shared):
    context, inside, outside = Context(Services.from_env(), Silent(), {}), tmp_path / "link" / "f", tmp_path / "f"

    def share(**keys):
        return {"bob": {"shares": [{"path": str(shared), **keys}]}}

    (shared / "out").symlink_to(outside)
    for path in (inside, shared / "out"):
        with pytest.raises(UsageError, match="holds the fleet file"):
            plan(context, path, share(write=True))
    with pytest.raises(UsageError, match="holds the env file"):
        plan(context, outside, share(), inside)
    assert plan(context, inside, share()).sandboxes
    assert plan(context, inside, share(write=True, force=True), inside).sandboxes


def test_no_command_runs_from_a_file_that_an_agent_could_have_changed(context, tmp_path, shared):
    path, ada = shared / "fleet.yaml", {"shares": [{"path": str(shared), "write": True}]}
    assert plan(context, path, {"ada": ada}).sandboxes == []
    assert "holds the env file" in plan(context, tmp_path / "f", {"ada": ada}, shared / ".env").notes[0]
    forced = {"shares": [{**ada["shares"][0], "force": True}]}
    for others in ({}, {"ada": forced}, {"ada": {}}):
        with pytest.raises(UsageError, match="shared with ada holds the fleet file"):
            plan(context, path, {"bob": BOT, **others})
    stored = context.services.store.get("ada")
    SandboxTransaction(context, stored).commit(stored.with_record(shares=(Share(str(shared), "shared", True, True),)))
    assert list(plan(context, path, {"bob": BOT}).commands) == ["BOT"]
