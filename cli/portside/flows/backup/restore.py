"""`restore`. The sandbox is committed last, so a killed restore leaves none, and the next one deletes its files."""

import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from portside import channels, engines
from portside.domain.change_text import describe_creation
from portside.domain.conflicts import list_claims
from portside.domain.sandbox import Sandbox, normalise_name
from portside.domain.secret import Secret
from portside.errors import Failure, UsageError
from portside.files import make_private_dir, write_private
from portside.flows.backup import adapt, manifest, reader
from portside.flows.backup.manifest import BackupManifest
from portside.flows.backup.usage import write_usage
from portside.flows.core import shell_env
from portside.flows.core.change_log import record_changes
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction, change_lock
from portside.flows.deploy import agent_settings, engine_move
from portside.flows.deploy.home_capture import open_scratch
from portside.services import Services

_LOCK_TIMEOUT = 900


def restore(context: Context, file: str, name: str | None, engine_id: str | None = None) -> Sandbox:
    services, prompter = context.services, context.prompter
    if engine_id is not None:
        engines.validate_id(engine_id)
    if name is not None:
        _require_free_name(services, name)
    with reader.open_backup(context, file) as archive, open_scratch(services.store.home) as home:
        metadata = archive.manifest
        sandbox = manifest.to_sandbox(metadata)
        name = _require_free_name(services, name or sandbox.name)
        with prompter.working("Checking its files") as detail:
            archive.copy_home(home, detail)
        sandbox = replace(sandbox, name=name).with_plan(replace(sandbox.plan, sandbox_name=name))
        adapt.confirm_private_services(context, sandbox)
        sandbox = adapt.fit_to_host(context, sandbox, engine_id)
        with change_lock(context, name), _restore_lock(services):
            _require_free_name(services, name)
            sandbox = _assign_id(services, sandbox)
            sandbox, by_hash = adapt.bind_credentials(context, sandbox, manifest.index_secrets(metadata))
            services.store.restores.mark_pending(sandbox.id, sandbox.engine_target)
            # Use this shell's proxy and CA, but keep the backup's time zone.
            without_tz = replace(context, env={key: value for key, value in context.env.items() if key != "TZ"})
            sandbox = shell_env.capture_env(SandboxTransaction(without_tz, sandbox), sandbox)
            sandbox = engine_move.with_storage_image(context, sandbox)
            with prompter.working("Unpacking"):
                services.engine(sandbox).import_state(sandbox.instance, (), home)
            sandbox = _commit(services, adapt.stop_conflicting(context, sandbox), metadata, by_hash)
            record_changes(context, sandbox, describe_creation(sandbox, "Restored from a backup"))
    adapt.print_next_steps(context, sandbox, metadata)
    return sandbox


def _require_free_name(services: Services, name: str) -> str:
    if services.store.find(name):
        remedy = "Give the restored one another name with --name, or destroy that one first."
        raise UsageError(f"There is already a sandbox named {normalise_name(name)}.", remedy)
    return normalise_name(name)


@contextmanager
def _restore_lock(services: Services) -> Iterator[None]:
    """Hold the lock that imports and restores share, since both choose ids. Delete what unfinished ones left."""
    with services.store.imports.lock(_LOCK_TIMEOUT) as acquired:
        if not acquired:
            raise Failure("Another restore or import is still under way.", "Let it finish, then try again.")
        engine_move.sweep_pending(services)
        try:
            yield
        finally:
            engine_move.sweep_pending(services)


def _assign_id(services: Services, sandbox: Sandbox) -> Sandbox:
    """Keep the backup's id unless it is in use. Placeholders derive from it, and agents key their cursors on them."""
    store, old_id = services.store, sandbox.id
    taken = store.find_by_id(old_id) or store.folder(old_id).exists() or old_id in store.imports.read_records()
    return replace(sandbox, id=secrets.token_hex(6)) if taken else sandbox


def _commit(services: Services, sandbox: Sandbox, metadata: BackupManifest, by_hash: Mapping[str, Secret]) -> Sandbox:
    for secret in by_hash.values():
        services.store.secrets.put(sandbox.id, secret)
    make_private_dir(services.folder(sandbox))
    write_usage(services, sandbox, metadata.get("usage", ()))
    if metadata["overrides"]:
        write_private(agent_settings.get_overrides_path(services, sandbox), f"{metadata['overrides']}\n".encode())
    return services.store.save(
        sandbox,
        list_claims(sandbox, channels.load_manifests()),
        exclusive=[channel.id for channel in sandbox.plan.active],
        notices=None if metadata["notices"] is None else (metadata["notices"], time.time()),
    )
