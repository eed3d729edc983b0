from collections.abc import Collection

from portside.egress.policy import Watch
from portside.plan.sandbox import Sandbox


def watches(sandbox: Sandbox, live: Collection[str]) -> tuple[Watch, ...]:
    return ()
