"""Installs the packages of a sandbox whose engine runs no images."""

from collections.abc import Collection
from pathlib import Path

from portside import conda
from portside.agents import cache_modes
from portside.domain.sandbox import Sandbox
from portside.errors import Failure
from portside.flows.core import cache_users, shell_env
from portside.flows.core.context import Context


def install(context: Context, sandbox: Sandbox, earlier: Path | None = None, newest: Collection[str] = ()) -> Sandbox:
    """Return the sandbox with the name of its package set, which is built if the cache lacks it.

    The packages in `newest` get their newest versions. The rest keep those of the `earlier` set where they can.
    """
    root, names = context.services.cache, sandbox.record.packages
    if not names:
        return sandbox.with_record(package_set="")
    cache_users.join(context)
    folder = None if newest or earlier else conda.find_set(root, sandbox.record)
    if folder is None:
        # Imported late, since `channels stop` loads this module and has to be quick.
        from portside.conda import installer

        label = f"Installing {', '.join(newest or names)} from conda-forge"
        with context.prompter.working("Updating the packages" if earlier and not newest else label):
            folder = installer.install(shell_env.make_cache(context, sandbox), names, earlier, newest)
    cache_modes.fix_permissions(root, [folder])
    return sandbox.with_record(package_set=folder.name)


def reinstall(context: Context, sandbox: Sandbox) -> Sandbox:
    """Install the packages that the sandbox already lists. A failure also says how to do without them."""
    try:
        return install(context, sandbox)
    except Failure as failure:
        names = " ".join(getattr(failure, "names", sandbox.record.packages))
        remedy = f"{failure.remedy}\nTo do without: portside packages remove {sandbox.name} {names}"
        raise failure.reword(remedy=remedy) from None
