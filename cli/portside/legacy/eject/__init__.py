"""`eject`: writes a state folder that the agent runs without Portside. `legacy/exporters/` has each agent's part."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from portside import agents
from portside.domain.sandbox import Sandbox
from portside.errors import UsageError
from portside.flows.backup.manifest import list_paired_inside
from portside.flows.core.context import Context
from portside.flows.core.shared_paths import refuse_shared
from portside.flows.deploy.upgrade import transaction
from portside.launch import logins
from portside.legacy.eject.home import HomeCopy
from portside.legacy.eject.inputs import BareInputs, build_inputs
from portside.legacy.eject.output_folder import OutputFolder
from portside.legacy.eject.translation import Translator
from portside.legacy.eject.variables import ENV_FILE, Variables, parse_variables
from portside.legacy.exporters import find_exporter
from portside.legacy.exporters.base import BareConfig, Exporter, ExportSource


@dataclass(frozen=True)
class EjectResult:
    name: str
    agent_name: str
    folder: Path
    # What each variable that the user has to set holds.
    missing: dict[str, str]
    notes: list[str]
    # The commands to run once, before the first start.
    setup: list[str]
    command: str

    @property
    def message(self) -> str:
        sections = {
            "What differs:": [f"- {note}" for note in self.notes],
            f"Set these in {self.folder / ENV_FILE}, or export them:": [
                f"{variable}: {holds}" for variable, holds in self.missing.items()
            ],
            "Before the first start:": self.setup,
            f"Stop the sandbox first, or both will take the bot's messages. Then run {self.agent_name}:": [
                f"portside stop {self.name}",
                self.command,
            ],
        }
        shown = ("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)
        return "\n\n".join([f"{self.name} is written to {self.folder}. The sandbox has not changed.", *shown])


def eject(context: Context, name: str, folder: str, *, with_secrets: bool) -> EjectResult:
    sandbox = context.services.store.get(name)
    sandbox.require_finished()
    agent = agents.get(sandbox.agent)
    if not (exporter := find_exporter(agent.id)):
        raise UsageError(
            f"Portside cannot write a state folder for {agent.name}.", "`portside cp` copies its files out."
        )
    target = OutputFolder(context.services.store.home, folder)
    what = f"{sandbox.name}'s {'tokens and keys' if with_secrets else 'conversations'}"
    refuse_shared(context.services, target.path, what, () if with_secrets else [sandbox.name])
    with target.open() as staging:
        home = HomeCopy(staging, exporter)
        with transaction(context, name, read_only=True) as change:
            sandbox = change.sandbox
            bare_inputs = build_inputs(context.services, sandbox)
            home.fetch(context, sandbox, with_secrets=with_secrets)
        with context.prompter.working(f"Converting the files for {agent.name}"):
            own_variables = parse_variables(home.take_text(ENV_FILE))
            own_config = home.take_text(exporter.config_file)
            migration = agent.get_migration()
            has_older_files = bool(migration and migration.marker and home.take_marker(migration.marker))
            older = bare_inputs.older_settings, has_older_files
            source = ExportSource(bare_inputs.inputs, bare_inputs.server_keys, own_variables, own_config, *older)
            bare, variables = exporter.render(source), Variables(bare_inputs.credentials)
            translator = Translator(sandbox, bare_inputs, exporter.state_dir, target.path)
            document = variables.adopt(bare, bare_inputs.inputs.tool_keys, translator)
            home.convert(translator.with_texts(variables.references), [*bare_inputs.secrets, *variables.secrets])
            home.write_text(exporter.config_file, exporter.format_config(document))
            home.write_text(ENV_FILE, variables.format(exporter.quote_variable, with_secrets=with_secrets))
            home.add_links()
    prefix = f"{exporter.state_variable}={shlex.quote(str(target.path))} {exporter.program}"
    notes = _list_notes(sandbox, agent.name, bare_inputs, bare, with_secrets=with_secrets)
    setup = [exporter.install_command.format(version=bare_inputs.inputs.version)]
    setup += [f"{prefix} {arguments}" for arguments in _list_setup(sandbox, exporter, bare)]
    missing = variables.list_missing(with_secrets=with_secrets)
    command = f"{prefix} {exporter.start_arguments}"
    return EjectResult(sandbox.name, agent.name, target.path, missing, [*notes, *home.notes], setup, command)


def _list_setup(sandbox: Sandbox, exporter: Exporter, bare: BareConfig) -> list[str]:
    return [*bare.setup, *([exporter.login_arguments] if logins.list_logins(sandbox) else [])]


def _list_notes(
    sandbox: Sandbox, agent_name: str, bare_inputs: BareInputs, bare: BareConfig, *, with_secrets: bool
) -> list[str]:
    record = sandbox.record
    notes = [f"{agent_name} will have no sandbox: it can read its keys, change your files and reach any host."]
    for _, service in logins.list_logins(sandbox):
        notes.append(f"A login cannot be copied, so log in at {service.name} again, with the command below.")
    for paired in () if with_secrets else list_paired_inside(sandbox):
        notes.append(f"{paired.name} will need a new scan. To keep its keys, add --with-secrets.")
    if read_only := [key.variable for key in record.tool_keys if key.read_only]:
        notes.append(f"Only the proxy kept these keys read-only: {', '.join(dict.fromkeys(read_only))}.")
    if record.packages:
        notes.append(f"Install these programs yourself: {', '.join(record.packages)}.")
    return [*notes, *bare_inputs.notes, *bare.notes]
