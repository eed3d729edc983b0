"""`config edit`: the user edits a copy of the overrides, which replaces them once the agent has accepted it."""

import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from portside import agents
from portside.agents.base import Agent
from portside.domain.sandbox import Sandbox
from portside.domain.tool_keys import find_token_paths
from portside.errors import Failure, UsageError
from portside.files import make_private_dir, read_text, write_private
from portside.flows.core import shell_env
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.deploy import agent_settings, prepare
from portside.flows.deploy.apply import apply_with_rollback, may_be_running
from portside.flows.deploy.upgrade import transaction
from portside.launch import channel_values
from portside.launch.build import build_launch
from portside.parsing import pasted
from portside.plan.types import hash_text

_TEMPLATE_HEADER = (
    "Your own settings for {agent}, with the keys of its own config file.",
    "They are laid over Portside's: objects merge key by key, and lists replace.",
    "Portside decides the tokens, the model, the channels and who is admitted.",
    "The agent can read this, so give it keys with `portside secrets add`.",
)


@dataclass(frozen=True)
class _Draft:
    """An edit that is not applied yet, and the hash of the overrides that it started from."""

    text_file: Path
    base_file: Path

    def save(self, text: str, base: str) -> None:
        write_private(self.base_file, base.encode())
        write_private(self.text_file, text.encode())

    def discard(self) -> bool:
        existed = self.text_file.exists()
        self.text_file.unlink(missing_ok=True)
        self.base_file.unlink(missing_ok=True)
        return existed


def discard(context: Context, name: str) -> bool:
    return _get_draft(context, context.services.store.get(name)).discard()


def edit(context: Context, name: str, editor: Callable[[Path], None]) -> tuple[str, bool]:
    """Return what to tell the user, and whether anything changed."""
    sandbox = context.services.store.get(name)
    draft, prompter = _get_draft(context, sandbox), context.prompter
    discarding = f"portside config edit {sandbox.name} --discard"
    if draft.text_file.exists():
        prompter.say(f"Opening the edit that you did not finish. To drop it: {discarding}")
    while True:
        text, base = _run_editor(context, sandbox, draft, editor)
        try:
            return _apply(context, sandbox.name, draft, text, base)
        except Failure as failure:
            if prompter.interactive:
                context.warn(failure)
                if prompter.confirm("Open your edit again?", True):
                    continue
                failure = Failure("Nothing was changed.", "")
            again = f"Your edit is kept for the next `portside config edit {sandbox.name}`. To drop it: {discarding}"
            raise failure.reword(remedy=f"{failure.remedy}\n{again}".strip()) from None


def _get_draft(context: Context, sandbox: Sandbox) -> _Draft:
    folder = make_private_dir(context.services.folder(sandbox))
    return _Draft(folder / f"kept-{agents.get(sandbox.agent).overrides_file}", folder / "kept-base")


def _read_saved(context: Context, sandbox: Sandbox) -> str:
    """Return the saved overrides unparsed, so that the user can fix a file that is invalid."""
    path = agent_settings.get_overrides_path(context.services, sandbox)
    return read_text(path) if path.exists() else ""


def _build_template(agent: Agent) -> str:
    lines = [line.format(agent=agent.name) for line in _TEMPLATE_HEADER]
    for mark, body in (("#", ""), ("//", "{\n}\n")):
        text = "".join(f"{mark} {line}\n" for line in lines) + body
        try:
            agent.read_overrides(text)
        except ValueError:
            continue
        return text
    return "{\n}\n"


def _run_editor(context: Context, sandbox: Sandbox, draft: _Draft, editor: Callable[[Path], None]) -> tuple[str, str]:
    """Return the edited text and its base hash. What the editor saved is kept as a draft, even if the editor fails."""
    agent = agents.get(sandbox.agent)
    saved = _read_saved(context, sandbox)
    opened, base = saved if saved.strip() else _build_template(agent), hash_text(saved)
    if draft.text_file.exists():
        opened, base = read_text(draft.text_file), read_text(draft.base_file) if draft.base_file.exists() else ""
    with tempfile.TemporaryDirectory(prefix="editing-", dir=draft.text_file.parent) as folder:
        copy = Path(folder) / agent.overrides_file
        write_private(copy, opened.encode())
        try:
            editor(copy)
        finally:
            text = read_text(copy) if copy.exists() else opened
            if text != opened:
                draft.save(text, base)
    return text, base


def _apply(context: Context, name: str, draft: _Draft, text: str, base: str) -> tuple[str, bool]:
    with transaction(context, name) as change:
        sandbox, agent = change.sandbox, agents.get(change.sandbox.agent)
        path, saved = agent_settings.get_overrides_path(context.services, sandbox), _read_saved(context, sandbox)
        wanted = "" if text.strip() == _build_template(agent).strip() else text.strip()
        untouched = hash_text(wanted) == base and not draft.text_file.exists()
        pending = sandbox.is_built and sandbox.record.overrides_hash != (hash_text(wanted) if wanted else "")
        if (untouched and hash_text(saved) != base) or (wanted == saved.strip() and not pending):
            if wanted == saved.strip():
                _check_syntax(agent, wanted, draft, base)
                draft.discard()
            return "Nothing to change.", False
        draft.save(text, hash_text(saved))
        if hash_text(saved) != base:
            remedy = f"Take what you want from {path}. Your next edit replaces that file."
            raise Failure(f"The overrides of {name} were changed after your edit began.", remedy)
        _check_syntax(agent, wanted, draft, base)
        warn_about_keys(context, sandbox, agent, wanted)
        if sandbox.is_built:
            message = _apply_to_built(change, wanted)
        else:
            checked = not wanted or _check_unbuilt(change, wanted)
            write_overrides(path, wanted)
            message = f"Saved for when {name} is built." + ("" if checked else f" {agent.name} will check it then.")
        draft.discard()
        return message, True


def _check_syntax(agent: Agent, text: str, draft: _Draft, base: str) -> None:
    parse = pasted.parse_yaml if agent.overrides_file.endswith(".yaml") else pasted.parse_naming_cause
    try:
        if text:
            parse(text, agent.read_overrides)
    except ValueError as error:
        draft.save(f"{text}\n", base)
        remedy = error.remedy if isinstance(error, pasted.PasteError) else ""
        raise UsageError("Your edit cannot be read.", remedy, detail=f"{error}.") from None


def warn_about_keys(context: Context, sandbox: Sandbox, agent: Agent, text: str) -> None:
    overrides = agent.read_overrides(text) if text else {}
    if ignored := agent.list_ignored_overrides(overrides):
        remedy = "`portside channels` and `portside model set` change the channels, who is admitted and the model."
        context.prompter.warn(f"These are ignored, since Portside decides them: {', '.join(ignored)}.", remedy)
    if config_keys := find_token_paths(overrides):
        remedy = f"`portside secrets add {sandbox.name}` keeps a key outside the sandbox."
        context.prompter.warn(f"These look like tokens, and the agent can read them: {', '.join(config_keys)}.", remedy)


def _apply_to_built(change: SandboxTransaction, text: str) -> str:
    target = change.sandbox.with_record(overrides_hash=change.put_secret(text) if text else "")
    apply_with_overrides(change, target, text)
    return "Applied." if may_be_running(change) else f"Saved for when {target.name} starts."


def apply_with_overrides(
    change: SandboxTransaction,
    target: Sandbox,
    text: str,
    wait_for: Collection[str] = (),
    exclusive: Collection[str] = (),
    check: Callable[[], None] = lambda: None,
) -> None:
    """Have the agent validate a built `target`, whose overrides are `text`. Then apply it, and write their file."""
    if text:
        target = prepare.install_for_change(change.context, change.sandbox, target)
        prepare.validate(change.context, target, remedy="")
    try:
        apply_with_rollback(change, target, wait_for, exclusive, watch_channels=True, check=check)
    finally:
        # After a Ctrl-C too, or the next start would bring the old file back.
        if change.sandbox.record.overrides_hash == target.record.overrides_hash:
            write_overrides(agent_settings.get_overrides_path(change.context.services, target), text)


def _check_unbuilt(change: SandboxTransaction, text: str) -> bool:
    """Have the agent validate the overrides if it is installed, and return True if so. The build validates again."""
    services, sandbox = change.context.services, change.sandbox
    # There is no image before the first build.
    if services.engine(sandbox).uses_images:
        return False
    channel_ids = [channel.id for channel in channel_values.list_supported(sandbox)]
    cache = shell_env.make_cache(change.context, sandbox)
    if not agents.get(sandbox.agent).is_installed(cache, agent_settings.get_version(sandbox), channel_ids):
        return False
    target = prepare.prepare_runtime(change, sandbox, text)
    try:
        services.engine(sandbox).check_host()
        build_launch(services, target)
    except Failure:
        return False
    prepare.validate(change.context, target, remedy="")
    return True


def write_overrides(path: Path, text: str) -> None:
    if text:
        write_private(path, f"{text}\n".encode())
    else:
        path.unlink(missing_ok=True)
