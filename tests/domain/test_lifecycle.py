from dataclasses import replace

import pytest

from portside.domain.lifecycle import State
from portside.domain.sandbox import EngineTarget
from portside.errors import Failure
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.services import Services
from portside.store import Store
from tests.golden.samples import JOB, RECORD, SANDBOX
from tests.support.harness.state import draft

NEW = draft("ada").with_record(state=State.ONBOARDING_NO_ENGINE)


def test_an_onboarding_that_starts_its_agent_is_built_only_once_it_finishes():
    chosen = NEW.choose_engine(EngineTarget("docker"))
    assert (chosen.engine, chosen.has_engine, chosen.is_provisioned) == ("docker", True, False)
    started = chosen.with_record(agent_version="1").mark_started()
    assert (started.record.state, started.record.running) == (State.ONBOARDING_PROVISIONED, True)
    assert started.finish_onboarding().is_built


def test_saved_answers_are_built_by_the_first_start():
    with pytest.raises(Failure, match="unfinished"):
        NEW.require_finished()
    saved = NEW.finish_onboarding()
    assert saved.record.state is State.UNBUILT_NO_ENGINE
    assert saved.mark_provisioned().record.state is State.UNBUILT_PROVISIONED
    assert saved.mark_started().is_built


def test_a_move_keeps_a_sandbox_built_and_a_stop_reaches_its_job():
    assert SANDBOX.choose_engine(EngineTarget("docker")).is_built
    stopped = replace(SANDBOX, job=replace(JOB, previous_record=RECORD)).mark_stopped()
    assert not (stopped.record.running or stopped.job.previous_record.running)


def test_a_commit_takes_an_earlier_draft_but_not_after_another_writer(tmp_path):
    store = Store(tmp_path / "state")
    change = SandboxTransaction(Context(Services(store), None, {}), NEW)
    assert change.commit(NEW) and change.commit(NEW.with_record(autostart=True))
    assert not change.commit(NEW.with_record(autostart=True))
    theirs = store.save(store.get("ada").with_record(network="open"), [])
    with pytest.raises(Failure, match="changed by another command"):
        change.commit(NEW)
    assert store.get("ada") == theirs
