"""Works out which secrets a spec needs, and gets them from variables and from the commands that the file names."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from portside import channels, models
from portside.domain.credentials import MODEL_KEY_VARIABLE, Owner, find_credential
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Secret
from portside.errors import Failure, UsageError
from portside.flows.core.context import Context
from portside.flows.credentials import acquire, channel_secrets, kinds
from portside.flows.credentials.kinds import InputSpec
from portside.flows.fleet.spec import Location, SandboxSpec, get_key_variable, to_fleet_variable
from portside.launch.logins import find_service
from portside.models import endpoints
from portside.parsing.token_patterns import TOKEN

# A password manager may wait for its user to unlock it.
_COMMAND_TIMEOUT = 300


@dataclass(frozen=True)
class Slot:
    """One secret of a spec."""

    # Where the entry names it.
    location: Location
    # What it is a secret of: (`channels`, ID, INPUT), (`models`, ENDPOINT) or (`toolKeys`, VARIABLE).
    key: tuple[str, ...]
    variable: str
    input: InputSpec[str | Secret]
    # The hash of the secret that the sandbox may keep using there, or an empty string.
    kept_hash: str
    # Whether the change cannot be made without a value.
    needed: bool
    # The single commands' variables, which may stand in for a missing secret whose variable has its default name.
    usual: tuple[str, ...]
    # Who gets the secret. A usual variable is not shared between two of these.
    audience: object
    hint: str = ""

    def clean(self, variable: str, raw: str) -> Secret:
        try:
            secret = acquire.normalise(self.input, raw)
        except UsageError as error:
            raise error.reword(prefix=f"{variable}: ") from None
        assert isinstance(secret, Secret)
        return secret


def list_slots(sandbox: Sandbox, current: SandboxSpec | None, wanted: SandboxSpec) -> Iterator[Slot]:
    """Yield every secret of `wanted`. `sandbox` is a draft if there is no `current`."""
    current = current or SandboxSpec(wanted.name, wanted.agent)
    yield from _list_model_slots(sandbox, current, wanted)
    yield from _list_channel_slots(sandbox, current, wanted)
    for variable, spec in wanted.tool_keys.items():
        known = find_credential(sandbox, Owner("tool", variable), variable).hash
        usual = (variable,) if spec.source == to_fleet_variable(wanted.name, variable) else ()
        hosts = frozenset((place.preset, place.host) for place in spec.places)
        key, described = ("toolKeys", variable), kinds.describe_tool_key(variable, known)
        needed = spec != current.tool_keys.get(variable)
        yield Slot((*key, "from"), key, spec.source, described, known, needed, usual, hosts)


def _list_model_slots(sandbox: Sandbox, current: SandboxSpec, wanted: SandboxSpec) -> Iterator[Slot]:
    had = {(each.provider, each.url, each.model) for each in current.models}
    for name in dict.fromkeys(each.name for each in wanted.models):
        here = [each for each in wanted.models if each.name == name]
        spec = next((each for each in here if each.key), here[0])
        if find_service(choice := spec.choice) or choice.provider not in models.PROVIDERS:
            continue
        stored = endpoints.find_by_address(sandbox.record.models, choice)
        known = stored.key_hash if stored else ""
        default = to_fleet_variable(wanted.name, usual := get_key_variable(choice))
        is_new = any((each.provider, each.url, each.model) not in had for each in here)
        needed = (is_new and (models.is_hosted(choice) or bool(known))) or bool(spec.key and not known)
        others = (usual, *[MODEL_KEY_VARIABLE] * (here[0].role == "primary")) if spec.key in ("", default) else ()
        described = kinds.describe_model_key(stored or choice)
        location, url = ("models", spec.index, "key"), models.get_url(choice)
        yield Slot(location, ("models", name), spec.key or default, described, known, needed, others, url)


def _list_channel_slots(sandbox: Sandbox, current: SandboxSpec, wanted: SandboxSpec) -> Iterator[Slot]:
    for channel_id, spec in wanted.channels.items():
        if (manifest := channels.load_manifests().get(channel_id)) is None:
            continue
        old, planned = current.channels.get(channel_id), sandbox.plan.channel(channel_id)
        moved = bool(old and channel_secrets.find_changed_server(manifest, old.settings, spec.settings))
        unfinished = planned and not planned.configured and spec != old and not spec.stopped
        needed = bool(old is None or moved or unfinished or (old.stopped and not spec.stopped and sandbox.is_built))
        hint = ""
        if manifest.auth_mode == "host-qr":
            hint = f" To scan a code for it, leave it out here, and run `portside channels add NAME {channel_id}`."
        for item in manifest.secrets:
            described, usual = kinds.describe_input(sandbox, manifest, item), manifest.get_variable(item)
            key, variable = ("channels", channel_id, item.id), spec.secrets[item.id]
            others = (usual,) if variable == to_fleet_variable(wanted.name, usual) else ()
            known = "" if moved else described.known_hash
            yield Slot(key, key, variable, described, known, needed, others, wanted.name, hint)


def format_command(argv: Sequence[str]) -> str:
    """Return the command as a shell would take it. What a terminal would hide is escaped, so that all of it shows."""
    return " ".join(shlex.quote(word) if word.isprintable() else ascii(word) for word in argv)


def check_command(argv: Sequence[str | None]) -> tuple[str, ...]:
    words = tuple(word or "" for word in argv)
    if not words[0].strip() or any("\0" in word for word in words):
        raise UsageError("That is not a command.", "List the program and each argument, as in [pass, show, bots/ada].")
    if any(TOKEN.search(word) for word in words):
        raise UsageError("The command holds what looks like a secret.", "Take it out of this file, and replace it.")
    return words


def find_program(context: Context, argv: Sequence[str], folder: Path) -> Path:
    """Return the file that the command would run."""
    search = os.pathsep.join(str(folder / each) for each in os.get_exec_path(context.env))
    if found := shutil.which(folder / argv[0] if os.sep in argv[0] else argv[0], path=search):
        return Path(found)
    remedy = "Install it, or correct the command. It runs with no shell, so list each argument by itself."
    raise UsageError(f"There is no program {format_command(argv[:1])} that you can run.", remedy)


def run_command(context: Context, variable: str, argv: Sequence[str], folder: Path) -> str:
    """Return what the command prints. Its stderr may hold a prompt, or the secret, so only a terminal gets that."""
    shown, env = f"It is: {format_command(argv)}", {key: value for key, value in context.env.items() if "=" not in key}
    terminal = None if context.prompter.interactive else subprocess.DEVNULL
    try:
        result = subprocess.run(
            argv,
            cwd=folder,
            env=env,
            stdin=terminal,
            stdout=subprocess.PIPE,
            stderr=terminal,
            timeout=_COMMAND_TIMEOUT,
            check=False,
        )
    except OSError as error:
        remedy = "Install the program, or correct it. It runs with no shell."
        raise Failure(f"The command for {variable} cannot run.", remedy, detail=f"{shown}: {error.strerror}.") from None
    except subprocess.TimeoutExpired:
        summary = f"The command for {variable} did not end in {_COMMAND_TIMEOUT // 60} minutes."
        raise Failure(summary, "Unlock or sign in to it first.", detail=shown) from None
    if result.returncode or not result.stdout.strip():
        fault = f"ended with code {result.returncode}" if result.returncode else "printed nothing"
        raise Failure(f"The command for {variable} {fault}.", "Run it yourself to see why.", detail=shown)
    output = result.stdout.decode(errors="replace")
    # A service account's JSON key is the one secret that has several lines.
    if len(output.strip().splitlines()) > 1 and not output.lstrip().startswith("{"):
        remedy = "Make it print the secret alone, such as by piping it through `head -n 1` in `sh -c`."
        raise Failure(f"The command for {variable} printed several lines.", remedy, detail=shown)
    return output
