"""`restore`. The entry is committed last, so until then there is no sandbox, and a rerun clears what a kill left."""

import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from portside import channels
from portside.errors import BadInput, Failure
from portside.files import private_folder, write_private
from portside.flows import host, moving, placing, runtime
from portside.flows.backup import manifest, reading, room, settling
from portside.flows.backup.manifest import Manifest
from portside.flows.change import Change, change_lock
from portside.flows.context import Context
from portside.plan.conflicts import claims_of
from portside.plan.sandbox import Sandbox, normalise_name
from portside.supervisor.site import Site

_PATIENCE = 900


def restore(context: Context, file: str, name: str | None, engine_id: str | None = None) -> Sandbox:
    site, prompter = context.site, context.prompter
    if engine_id is not None:
        placing.known(engine_id)
    if name is not None:
        _require_free(site, name)
    with reading.opened(context, file) as archive, room.scratch(site) as home:
        described = archive.manifest
        sandbox = manifest.sandbox_of(described)
        name = _require_free(site, name or sandbox.name)
        with prompter.working("Checking its files") as detail:
            archive.copy_home(home, detail)
        sandbox = replace(sandbox, name=name).with_plan(replace(sandbox.plan, sandbox_name=name))
        sandbox = settling.on_this_host(context, sandbox, engine_id)
        with change_lock(context, name), _alone(site):
            _require_free(site, name)
            sandbox, known = settling.with_credentials(context, _with_id(site, sandbox), manifest.secrets_of(described))
            site.store.restores.announce(sandbox.id, sandbox.berth)
            # This shell's proxy and CA, and the backup's time zone.
            here = replace(context, given={key: value for key, value in context.given.items() if key != "TZ"})
            sandbox = moving.with_holder(context, host.with_surroundings(Change(here, sandbox), sandbox))
            with prompter.working("Unpacking"):
                site.engine(sandbox).import_state(sandbox.instance, (), home)
            sandbox = _commit(site, settling.without_conflicts(context, sandbox), described, known)
    settling.report(context, sandbox, described)
    return sandbox


def _require_free(site: Site, name: str) -> str:
    if site.store.find(name):
        raise BadInput(
            f"There is already a sandbox named {normalise_name(name)}.",
            "Give the restored one another name with --name, or destroy that one first.",
        )
    return normalise_name(name)


@contextmanager
def _alone(site: Site) -> Iterator[None]:
    """Imports and restores both choose ids, so they take turns."""
    with site.store.imports.lock(_PATIENCE) as held:
        if not held:
            raise Failure("Another restore or import is still under way.", "Let it finish, then try again.")
        moving.sweep_announced(site)
        try:
            yield
        finally:
            moving.sweep_announced(site)


def _with_id(site: Site, sandbox: Sandbox) -> Sandbox:
    """Placeholders are made from the id, and agents key their cursors on those. So it stays, unless it is in use."""
    store = site.store
    taken = store.by_id(sandbox.id) or store.folder(sandbox.id).exists() or sandbox.id in store.imports.receipts()
    return replace(sandbox, id=secrets.token_hex(6)) if taken else sandbox


def _commit(site: Site, sandbox: Sandbox, described: Manifest, known: Mapping[str, str]) -> Sandbox:
    for secret in known.values():
        site.store.secrets.put(sandbox.id, secret)
    private_folder(site.folder(sandbox))
    if described["overrides"]:
        write_private(runtime.overrides_path(site, sandbox), f"{described['overrides']}\n".encode())
    return site.store.save(
        sandbox,
        claims_of(sandbox, channels.manifests()),
        exclusive=[channel.id for channel in sandbox.plan.active],
        notices=None if described["notices"] is None else (described["notices"], time.time()),
    )
