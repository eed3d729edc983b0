"""What `limits` says of a container or a pod is what happens to it."""

import pytest

from portside.domain.limits import MIB
from tests.support.contract.engine_world import replies
from tests.support.harness.user import ENGINE
from tests.support.standins.service import wait_for

pytestmark = pytest.mark.skipif(ENGINE == "bubblewrap", reason="tests/stress/test_runaway_agent.py covers it")

LIMITS = {"memory": 256 * MIB, "cpus": 0.9, "processes": 200}
# Each program stops by itself a little past the limit. The memory goes to processes smaller than the agent,
# since in a pod every process has nearly the highest oom_score_adj.
TAKE_MEMORY = "for i in $(seq 70); do dd if=/dev/zero bs=4M count=1 2>/dev/null | sleep 20 & done; wait"
TAKE_THREADS = """
import threading
threading.stack_size(1 << 16)
try:
    for _ in range(250):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
except RuntimeError:
    pass
print(threading.active_count())
"""


@pytest.fixture
def rows(world, user):
    """Change the limits of the running sandbox, and yield the report's rows."""
    yield user.json("limits", "ada", "--memory", "256M", "--cpus", "0.9", "--processes", "200")["limits"]
    user.run("limits", "ada", *(f"--{name}=default" for name in LIMITS))
    # `doctor` warns of a breach for a day, so the next test gets a new sandbox.
    world.clear()


def test_changed_limits_hold_as_they_are_reported(user, bot, rows):
    print(user.run("limits", "ada").out)
    for name, wanted in LIMITS.items():
        assert rows[name]["note"] if rows[name]["enforcedBy"] == "none" else rows[name]["inForce"] == wanted
    assert 0 < rows["memory"]["used"] < LIMITS["memory"]
    assert rows["disk"]["used"] > 0

    shm = user.inside("ada", "head -c 100M /dev/zero > /dev/shm/fill; stat -c %s /dev/shm/fill; rm /dev/shm/fill")
    assert int(shm) == 64 * MIB
    threads = int(user.run("exec", "ada", "--", "python3", "-c", TAKE_THREADS).out)
    assert (threads < LIMITS["processes"]) == (rows["processes"]["enforcedBy"] != "none")
    assert replies(bot)
    assert user.json("limits", "ada")["lastBreach"] is None

    # The kernel then picks the agent, as it would one that had grown by itself.
    user.inside("ada", "echo 1000 > /proc/$(cat /tmp/pid)/oom_score_adj")
    user.run("exec", "ada", "--", "sh", "-c", TAKE_MEMORY, code=None)
    assert wait_for(lambda: user.json("limits", "ada")["lastBreach"], 60)["resource"] == "memory"
    assert replies(bot)
