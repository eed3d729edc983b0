"""`config edit`: the user edits a copy of the overrides, which replaces them once the agent has accepted it."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from portside import agents
from portside.agents.base import Agent
from portside.errors import BadInput, Failure
from portside.files import private_folder, read_text, write_private
from portside.flows import host, placing, runtime
from portside.flows.change import Change
from portside.flows.context import Context
from portside.flows.job import changing
from portside.flows.live import go_live, is_up
from portside.plan.sandbox import Sandbox
from portside.plan.tool_keys import token_shaped
from portside.plan.types import hash_of
from portside.supervisor import wiring
from portside.supervisor.assemble import assemble

_GUIDE = (
    "Your own settings for {agent}, with the keys of its own config file.",
    "They are laid over Portside's: objects merge key by key, and lists replace.",
    "Portside decides the tokens, the model, the channels and who is admitted.",
    "The agent can read this, so give it keys with `portside secrets add`.",
)


@dataclass(frozen=True)
class _Kept:
    """An edit that is not applied yet, and the hash of the overrides that it started from."""

    text: Path
    base: Path

    def save(self, text: str, base: str) -> None:
        write_private(self.base, base.encode())
        write_private(self.text, text.encode())

    def drop(self) -> bool:
        existed = self.text.exists()
        self.text.unlink(missing_ok=True)
        self.base.unlink(missing_ok=True)
        return existed


def discard(context: Context, name: str) -> bool:
    return _kept(context, context.site.store.get(name)).drop()


def edit(context: Context, name: str, editor: Callable[[Path], None]) -> tuple[str, bool]:
    """Return what to tell the user, and whether anything changed."""
    sandbox = context.site.store.get(name)
    kept, prompter = _kept(context, sandbox), context.prompter
    discarding = f"portside config edit {sandbox.name} --discard"
    if kept.text.exists():
        prompter.say(f"Opening the edit that you did not finish. To drop it: {discarding}")
    while True:
        text, base = _edited(context, sandbox, kept, editor)
        try:
            return _apply(context, sandbox.name, kept, text, base)
        except Failure as failure:
            if prompter.interactive:
                prompter.warn(failure.message, failure.remedy)
                if prompter.confirm("Open your edit again?", True):
                    continue
                failure = Failure("Nothing was changed.", "")
            again = f"Your edit is kept for the next `portside config edit {sandbox.name}`. To drop it: {discarding}"
            failure.remedy = f"{failure.remedy}\n{again}".strip()
            raise failure from None


def _kept(context: Context, sandbox: Sandbox) -> _Kept:
    folder = private_folder(context.site.folder(sandbox))
    return _Kept(folder / f"kept-{agents.get(sandbox.agent).overrides_file}", folder / "kept-base")


def _saved(context: Context, sandbox: Sandbox) -> str:
    """Unparsed, since a file that was spoilt by hand is there to be mended."""
    path = runtime.overrides_path(context.site, sandbox)
    return read_text(path) if path.exists() else ""


def _template(agent: Agent) -> str:
    lines = [line.format(agent=agent.name) for line in _GUIDE]
    for mark, body in (("#", ""), ("//", "{\n}\n")):
        text = "".join(f"{mark} {line}\n" for line in lines) + body
        try:
            agent.read_overrides(text)
        except ValueError:
            continue
        return text
    return "{\n}\n"


def _edited(context: Context, sandbox: Sandbox, kept: _Kept, editor: Callable[[Path], None]) -> tuple[str, str]:
    """Whatever was saved in the editor is kept, however that ends."""
    agent = agents.get(sandbox.agent)
    saved = _saved(context, sandbox)
    opened, base = saved if saved.strip() else _template(agent), hash_of(saved)
    if kept.text.exists():
        opened, base = read_text(kept.text), read_text(kept.base) if kept.base.exists() else ""
    with tempfile.TemporaryDirectory(prefix="editing-", dir=kept.text.parent) as folder:
        copy = Path(folder) / agent.overrides_file
        write_private(copy, opened.encode())
        try:
            editor(copy)
        finally:
            text = read_text(copy) if copy.exists() else opened
            if text != opened:
                kept.save(text, base)
    return text, base


def _apply(context: Context, name: str, kept: _Kept, text: str, base: str) -> tuple[str, bool]:
    with changing(context, name) as change:
        sandbox, agent = change.sandbox, agents.get(change.sandbox.agent)
        path, saved = runtime.overrides_path(context.site, sandbox), _saved(context, sandbox)
        wanted = "" if text.strip() == _template(agent).strip() else text.strip()
        untouched = hash_of(wanted) == base and not kept.text.exists()
        pending = sandbox.record.phase == "built" and sandbox.record.overrides != (hash_of(wanted) if wanted else "")
        if (untouched and hash_of(saved) != base) or (wanted == saved.strip() and not pending):
            if wanted == saved.strip():
                _read(agent, wanted, kept, base)
                kept.drop()
            return "Nothing to change.", False
        kept.save(text, hash_of(saved))
        if hash_of(saved) != base:
            raise Failure(
                f"The overrides of {name} were changed after your edit began.",
                f"Take what you want from {path}. Your next edit replaces that file.",
            )
        _read(agent, wanted, kept, base)
        _advise(context, sandbox, agent, wanted)
        if sandbox.record.phase == "built":
            message = _put_in_force(change, wanted, path)
        else:
            checked = not wanted or _check_unbuilt(change, wanted)
            _store(path, wanted)
            message = f"Saved for when {name} is built." + ("" if checked else f" {agent.name} will check it then.")
        kept.drop()
        return message, True


def _read(agent: Agent, text: str, kept: _Kept, base: str) -> None:
    try:
        if text:
            agent.read_overrides(text)
    except ValueError as error:
        kept.save(f"{text}\n", base)
        raise BadInput(f"Your edit cannot be read: {error}.", "") from None


def _advise(context: Context, sandbox: Sandbox, agent: Agent, text: str) -> None:
    overrides = agent.read_overrides(text) if text else {}
    if ignored := agent.ignored_overrides(overrides):
        context.prompter.warn(
            f"These are ignored, since Portside decides them: {', '.join(ignored)}.",
            "`portside channels` and `portside model set` change the channels, who is admitted and the model.",
        )
    if shaped := token_shaped(overrides):
        context.prompter.warn(
            f"These look like tokens, and the agent can read them: {', '.join(shaped)}.",
            f"`portside secrets add {sandbox.name}` keeps a key outside the sandbox.",
        )


def _put_in_force(change: Change, text: str, path: Path) -> str:
    target = change.sandbox.with_record(overrides=change.keep(text) if text else "")
    if text:
        target = runtime.install_for_change(change.context, change.sandbox, target)
        runtime.validate(change.context, target, remedy="")
    try:
        go_live(change, target, watched=True)
    finally:
        # After a Ctrl-C too, or the next start would bring the old file back.
        if change.sandbox.record.overrides == target.record.overrides:
            _store(path, text)
    return "Applied." if is_up(change) else f"Saved for when {target.name} starts."


def _check_unbuilt(change: Change, text: str) -> bool:
    """Return whether the agent could be asked. Nothing is installed for it, and the build checks again."""
    site, sandbox = change.context.site, change.sandbox
    # Its first build makes the image.
    if placing.resident(site, sandbox):
        return False
    channel_ids = [channel.id for channel in wiring.supported(sandbox)]
    if not agents.get(sandbox.agent).installed(
        host.cache_for(change.context, sandbox), runtime.version_of(sandbox), channel_ids
    ):
        return False
    target = runtime.equipped(change, sandbox, text)
    try:
        site.engine(sandbox).check_host()
        assemble(site, target)
    except Failure:
        return False
    runtime.validate(change.context, target, remedy="")
    return True


def _store(path: Path, text: str) -> None:
    if text:
        write_private(path, f"{text}\n".encode())
    else:
        path.unlink(missing_ok=True)
