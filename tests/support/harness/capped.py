"""The installed command under caps on memory and CPU time, which hold however busy the machine is."""

from tests.support.harness.user import PORTSIDE, User

MEGABYTES = 1024
CPU_SECONDS = 15


def capped_user(folder, secrets=list):
    """A command that passes a cap dies of a signal or a MemoryError, and so fails its test."""
    user = User(folder, secrets, ("prlimit", f"--as={MEGABYTES << 20}", f"--cpu={CPU_SECONDS}", "--core=0", PORTSIDE))
    # Each thread's arena would count against the cap, though it is never touched.
    user.environment["MALLOC_ARENA_MAX"] = "1"
    return user
