"""SIGKILL at seeded moments of changes of every kind, some at once, judged against a model."""

import itertools
import json
import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from portside.store import Store
from portside.supervisor import protocol
from tests.support.harness.world import OWNER
from tests.support.standins.internet import Page
from tests.support.standins.service import random_text, wait_for
from tests.support.stress import changes

KILLED = -signal.SIGKILL


def writes_of(process):
    with suppress(OSError):
        return int(Path(f"/proc/{process.pid}/io").read_text().split("syscw:")[1].split()[0])
    return 0


class Sweep:
    def __init__(self, world, names, seed):
        self.world, self.user, self.random = world, world.user, Random(seed)
        self.store = Store(self.user.state)
        self.bots = {name: [world.new_bot() for _ in range(3)] for name in names}
        for host in changes.HOSTS:
            world.internet.mount(Page(host, "a page"))
        for name, bots in self.bots.items():
            world.onboard(name, bot=bots[0])
        self.states = {name: changes.stored_state(self.user.state, name) for name in names}
        # For each kind, the seconds and the writes that it last took from its first touch of the store.
        self.windows = {}
        self.tally = Counter()

    def run(self, name, change, aim, share, supervisor_too):
        """Python's start-up writes nothing, so the first write is SQLite's, as the command opens the store."""
        process = self.user.spawn(*change.arguments(name), **self.world.internet.environment | change.variables)
        while process.poll() is None and not (first := writes_of(process)):
            time.sleep(0.005)
        began, (seconds, writes), written = time.monotonic(), self.windows.get(change.kind, (0.3, 60)), 0
        while process.poll() is None and time.monotonic() < began + self.user.patience:
            written = max(written, writes_of(process) - first)
            if (aim == "time" and time.monotonic() - began > share * seconds) or (
                aim == "write" and written > share * writes
            ):
                if supervisor_too:
                    self.kill_supervisor(name)
                if supervisor_too != "alone":
                    process.kill()
                break
            time.sleep(0.001 if aim == "write" else 0.005)
        result = self.user.finish(process, code=None)
        if result.code == 0 and not supervisor_too:
            self.windows[change.kind] = (time.monotonic() - began, written)
        return result

    def kill_supervisor(self, name):
        for pid, command in self.user.processes().items():
            if f"portside.supervisor {self.store.get(name).id}" in command:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                    self.tally["supervisors killed"] += 1

    def round(self):
        random, orders = self.random, []
        for _ in range(random.choice([1, 1, 1, 2, 3])):
            name = random.choice(list(self.states))
            tokens = [bot.token for bot in self.bots[name]]
            change = changes.draw(random, self.states[name], tokens, self.world.canaries)
            aim = random.choice(["time", "time", "write", "write", None])
            orders.append((name, change, aim, random.random(), random.choice(["too", "alone", *[None] * 23])))
        with ThreadPoolExecutor(len(orders)) as pool:
            results = list(pool.map(lambda order: self.run(*order), orders))
        self.tally["changes"] += len(orders)
        self.tally["beside others"] += len(orders) * (len(orders) > 1)
        for name in self.states:
            own = [(order, result) for order, result in zip(orders, results, strict=True) if order[0] == name]
            lost_supervisor = any(order[2] and order[4] for order, _ in own)
            self.judge(name, [(order[1], result) for order, result in own], lost_supervisor)
            if lost_supervisor:
                self.user.run("start", name, **self.world.internet.environment)
            if own:
                self.assert_in_force(name)

    def judge(self, name, outcomes, lost_supervisor):
        """Some order of them, with each killed one whole or absent, must lead to what is stored."""
        before, after = self.states[name], changes.stored_state(self.user.state, name)
        # Each is a state, and the numbers of the changes that were committed on the way there.
        endings = set()
        for order in itertools.permutations(enumerate(outcomes)):
            ways = {(before, frozenset())}
            for number, (change, result) in order:
                taken = {(change.effect(state), done | {number}) for state, done in ways if change.effect(state)}
                if result.code == 0:
                    ways = taken
                elif result.code == KILLED:
                    ways |= taken
                elif not lost_supervisor:
                    ways = {(state, done) for state, done in ways if change.effect(state) is None}
            endings |= ways
        fitting = [done for state, done in endings if state == after]
        assert fitting, (before, after, [(change.arguments(name), result) for change, result in outcomes])
        for number, (_, result) in enumerate(outcomes):
            committed = {number in done for done in fitting}
            if result.code != KILLED:
                self.tally["acknowledged" if result.code == 0 else "refused"] += 1
            elif len(committed) > 1:
                self.tally["killed, with no telling when"] += 1
            else:
                self.tally["killed after the commit" if True in committed else "killed before the commit"] += 1
        self.states[name] = after

    def assert_in_force(self, name):
        """With no further command, the sandbox comes to match the store."""
        state, sandbox = self.states[name], self.store.get(name)
        settings = self.user.state / "instances" / sandbox.instance / "settings" / "tiny.json"

        def matches():
            latest, report = self.store.get(name), protocol.query_status(self.store.folder(sandbox.id))
            if latest.job or not report or (report.agent, report.revision) != ("running", latest.revision):
                return False
            config = json.loads(settings.read_text())
            people = config["channels"].get("telegram", {}).get("allowedIds", "")
            return (config["model"]["model"], people) == (state.model, "" if state.stopped else state.people)

        wait_for(matches, 90, f"{name} to match the store")

    def assert_behaves(self, name):
        state = self.states[name]
        script = "; ".join(f"curl -sf https://{host}/ >/dev/null && echo {host}" for host in changes.HOSTS)
        wait_for(lambda: self.user.run("exec", name, "--", "true", code=None).code == 0, 60, "the sandbox")
        reached = set(self.user.inside(name, script, code=None).split())
        assert reached == (set(changes.HOSTS) - state.denied if state.network == "open" else state.allowed)
        if state.token and not state.stopped:
            bot, word = next(bot for bot in self.bots[name] if bot.token == state.token), random_text(8)
            assert bot.ask(OWNER, word, expect=word, timeout=60)


@pytest.mark.long
def test_no_kill_loses_or_tears_a_change(world, user, long):
    sweep = Sweep(world, ["ada", "bob"] if long else ["ada"], seed=9)
    for goal in range(50, 1001, 50) if long else [7]:
        while sweep.tally["changes"] < goal:
            sweep.round()
        for name in sweep.states:
            sweep.assert_behaves(name)
        print(dict(sweep.tally), flush=True)
    for name in sweep.states:
        user.run("network", "deny", name, "last.example")
        sandbox = sweep.store.get(name)
        assert {path.name for path in (user.state / "secrets" / sandbox.id).iterdir()} == sandbox.secret_hashes()
    assert not list(user.state.glob("secrets/*/.*")) + user.leaks()
    if long:
        assert min(sweep.tally["killed before the commit"], sweep.tally["killed after the commit"]) > 100
