"""The resident memory of the supervisor, which holds the proxy: after a reply, and at its peak in large transfers."""

from tests.bench.bulk import DECRYPTED, TUNNELLED, model_placeholder
from tests.bench.figures import Figure
from tests.support.harness.footprint import forget_peak, megabytes
from tests.support.harness.world import OWNER

MEGABYTES = 500
TARGET = 80


def measure(world, rounds):
    (supervisor,) = world.user.supervisors()
    idle, own = [], []
    for number in range(rounds):
        world.bot.ask(OWNER, f"say: reply {number}", expect=f"echo: reply {number}")
        idle.append(megabytes(supervisor))
        own.append(megabytes(supervisor, "RssAnon"))
    yield Figure("proxy and supervisor, idle", idle, "MB", TARGET)
    # The rest is the code of libraries, which all supervisors share.
    yield Figure("  of which its own", own, "MB")

    def peak(script):
        forget_peak(supervisor)
        assert int(world.user.inside("ada", script)) == MEGABYTES * 10**6
        return megabytes(supervisor, "VmHWM")

    curl = f"curl -sSf -H 'Authorization: Bearer {model_placeholder(world.user)}'"
    world.user.run("network", "allow", "ada", TUNNELLED)
    for way, host in [("tunnelled", TUNNELLED), ("decrypted", DECRYPTED)]:
        scripts = {
            "down": f"{curl} https://{host}/bulk/file?megabytes={MEGABYTES} | wc -c",
            "up": f"head -c {MEGABYTES}000000 /dev/zero | {curl} -T - https://{host}/bulk/file",
        }
        for direction, script in scripts.items():
            peaks = [peak(script) for _ in range(min(rounds, 3))]
            yield Figure(f"peak, {MEGABYTES} MB {direction}, {way}", peaks, "MB", TARGET)
