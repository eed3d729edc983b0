"""Installs the plugins that an import has listed, and switches on each one that loads. None of them blocks a start.

The overrides file is written last, so a start that is killed earlier is simply done again.
"""

import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from portside import agents
from portside.agents.pending_plugins import PendingPlugin, PluginInstaller
from portside.domain.sandbox import Sandbox
from portside.engines.guest.copy_protocol import make_printable
from portside.errors import EngineUnreachable, Failure
from portside.files import remove_tree, write_private
from portside.flows.core import shell_env
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.deploy import agent_settings
from portside.redact import redact
from portside.spec import CommandResult
from portside.supervisor.client import observe

_DOWNLOAD_TIMEOUT = 300
_LOAD_TIMEOUT = 180


def install_pending(change: SandboxTransaction, target: Sandbox) -> Sandbox:
    """Return the sandbox, uncommitted, with overrides in which each pending plugin is on or marked as failed."""
    context, agent = change.context, agents.get(target.agent)
    installer = agent.get_plugin_installer()
    text = context.services.get_private_text(target, target.record.overrides_hash)
    if not (installer and text and (pending := installer.list_pending(agent.read_overrides(text)))):
        return target
    if observe.get_status(context.services, change.sandbox):
        remedy = f"Run `portside stop {target.name}`, then `portside start {target.name}`."
        context.prompter.warn("Pending plugins are installed only while the agent is stopped.", remedy)
        return target
    # A killed start may have left one in place, and the agent would refuse to run without that one's settings.
    _withdraw(context, target, installer, pending)
    for plugin in pending:
        switched_on = installer.record_result(text, plugin, loads=True)
        trial = target.with_record(overrides_hash=change.put_secret(switched_on))
        if _install(context, trial, installer, plugin):
            text = switched_on
        else:
            _withdraw(context, target, installer, [plugin])
            text = installer.record_result(text, plugin, loads=False)
    write_private(agent_settings.get_overrides_path(context.services, target), f"{text}\n".encode())
    return target.with_record(overrides_hash=change.put_secret(text))


def _install(context: Context, trial: Sandbox, installer: PluginInstaller, plugin: PendingPlugin) -> bool:
    """Return True if the plugin is in place and loads. Otherwise warn."""
    with context.prompter.working(f"Installing the plugin {plugin.id}") as show:
        download_error = _download(context, trial, installer, plugin, show) if plugin.package else ""
        # After a failed download, a copy from the old install may still load.
        show("loading it")
        result = _run(context, trial, installer.adopt_command(plugin))
    if result.exit_code == 0:
        context.prompter.done(f"Installed the plugin {plugin.id}")
        return True
    cause = "could not be downloaded" if download_error else f"does not load in {agents.get(trial.agent).name}"
    context.prompter.warn(
        f"The plugin {plugin.id} {cause}. {plugin.effect}",
        installer.describe_remedy(trial.name, plugin, downloaded=not download_error),
        detail=_shorten(download_error or result.stderr or result.stdout),
    )
    return False


def _download(
    context: Context, sandbox: Sandbox, installer: PluginInstaller, plugin: PendingPlugin, show: Callable[[str], None]
) -> str:
    """Put the registry's package at the plugin's staging path. Return why that failed, or "" if it did not."""
    deadline = time.monotonic() + _DOWNLOAD_TIMEOUT

    def report(label: str) -> None:
        if time.monotonic() > deadline:
            raise Failure(f"The download took over {_DOWNLOAD_TIMEOUT // 60} minutes.", "Check the network.")
        show(f"downloading {label}")

    cache = replace(shell_env.make_cache(context, sandbox), on_progress=report)
    scratch = cache.root / f".plugins-{sandbox.id}"
    try:
        for stale in cache.root.glob(f"{scratch.name}*"):
            remove_tree(stale)
        (scratch / "package").mkdir(parents=True)
        folder = installer.download(cache, plugin, sandbox.record.agent_version, scratch / "package")
        with tempfile.TemporaryFile(dir=scratch) as packed:
            with tarfile.open(fileobj=packed, mode="w") as archive:
                archive.add(folder, plugin.staging_path)
            packed.seek(0)
            context.services.engine(sandbox).import_state(sandbox.instance, [plugin.staging_path], packed)
    except EngineUnreachable:
        raise
    except Failure as failure:
        return failure.detail or failure.summary
    except OSError as error:
        return str(error)
    finally:
        remove_tree(scratch)
    return ""


def _withdraw(context: Context, sandbox: Sandbox, installer: PluginInstaller, plugins: list[PendingPlugin]) -> None:
    result = _run(context, sandbox, installer.withdraw_command(plugins))
    if result.exit_code != 0:
        remedy = "Check the disk's free space, then start it again."
        raise Failure("Cannot set a plugin aside.", remedy, detail=_shorten(result.stderr or result.stdout))


def _run(context: Context, sandbox: Sandbox, command: Sequence[str]) -> CommandResult:
    from portside.launch.build import build_launch

    launch, _ = build_launch(context.services, sandbox)
    return context.services.engine(sandbox).run_isolated(sandbox.instance, launch, command, _LOAD_TIMEOUT, home=True)


def _shorten(output: str) -> str:
    lines = [line.strip() for line in redact(output).splitlines() if line.strip()]
    return "\n".join(make_printable(line[:200]) for line in lines[:4])
