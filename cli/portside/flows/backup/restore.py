"""`restore`. The entry is committed last, so until then there is no sandbox, and a rerun clears what a kill left."""

import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from portside import channels, engines
from portside.domain.conflicts import list_claims
from portside.domain.sandbox import Sandbox, normalise_name
from portside.errors import Failure, UsageError
from portside.files import make_private_dir, write_private
from portside.flows.backup import adapt, disk_space, manifest, reader
from portside.flows.backup.manifest import BackupManifest
from portside.flows.core import host
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction, change_lock
from portside.flows.deploy import engine_move, prepare
from portside.services import Services

_LOCK_TIMEOUT = 900


def restore(context: Context, file: str, name: str | None, engine_id: str | None = None) -> Sandbox:
    services, prompter = context.services, context.prompter
    if engine_id is not None:
        engines.validate_id(engine_id)
    if name is not None:
        _require_free_name(services, name)
    with reader.open_backup(context, file) as archive, disk_space.open_scratch(services) as home:
        described = archive.manifest
        sandbox = manifest.to_sandbox(described)
        name = _require_free_name(services, name or sandbox.name)
        with prompter.working("Checking its files") as detail:
            archive.copy_home(home, detail)
        sandbox = replace(sandbox, name=name).with_plan(replace(sandbox.plan, sandbox_name=name))
        sandbox = adapt.fit_to_host(context, sandbox, engine_id)
        with change_lock(context, name), _restore_lock(services):
            _require_free_name(services, name)
            sandbox, known = adapt.bind_credentials(
                context, _assign_id(services, sandbox), manifest.index_secrets(described)
            )
            services.store.restores.mark_pending(sandbox.id, sandbox.engine_target)
            # This shell's proxy and CA, and the backup's time zone.
            here = replace(context, env={key: value for key, value in context.env.items() if key != "TZ"})
            sandbox = engine_move.with_storage_image(
                context, host.capture_env(SandboxTransaction(here, sandbox), sandbox)
            )
            with prompter.working("Unpacking"):
                services.engine(sandbox).import_state(sandbox.instance, (), home)
            sandbox = _commit(services, adapt.stop_conflicting(context, sandbox), described, known)
    adapt.print_next_steps(context, sandbox, described)
    return sandbox


def _require_free_name(services: Services, name: str) -> str:
    if services.store.find(name):
        raise UsageError(
            f"There is already a sandbox named {normalise_name(name)}.",
            "Give the restored one another name with --name, or destroy that one first.",
        )
    return normalise_name(name)


@contextmanager
def _restore_lock(services: Services) -> Iterator[None]:
    """Imports and restores both choose ids, so they take turns."""
    with services.store.imports.lock(_LOCK_TIMEOUT) as held:
        if not held:
            raise Failure("Another restore or import is still under way.", "Let it finish, then try again.")
        engine_move.sweep_pending(services)
        try:
            yield
        finally:
            engine_move.sweep_pending(services)


def _assign_id(services: Services, sandbox: Sandbox) -> Sandbox:
    """Placeholders are made from the id, and agents key their cursors on those. So it stays, unless it is in use."""
    store = services.store
    taken = (
        store.find_by_id(sandbox.id) or store.folder(sandbox.id).exists() or sandbox.id in store.imports.read_records()
    )
    return replace(sandbox, id=secrets.token_hex(6)) if taken else sandbox


def _commit(services: Services, sandbox: Sandbox, metadata: BackupManifest, by_hash: Mapping[str, str]) -> Sandbox:
    for secret in by_hash.values():
        services.store.secrets.put(sandbox.id, secret)
    make_private_dir(services.folder(sandbox))
    if metadata["overrides"]:
        write_private(prepare.get_overrides_path(services, sandbox), f"{metadata['overrides']}\n".encode())
    return services.store.save(
        sandbox,
        list_claims(sandbox, channels.load_manifests()),
        exclusive=[channel.id for channel in sandbox.plan.active],
        notices=None if metadata["notices"] is None else (metadata["notices"], time.time()),
    )
