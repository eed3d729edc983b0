"""Changes of every kind, each with what it does to a plain model of a sandbox."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from portside import channels
from portside.launch import channel_values
from portside.services import Services
from portside.store import Store
from tests.support.harness.world import OWNER
from tests.support.standins.model import MODELS

HOSTS = ("a.example", "b.example", "c.example")
VARIABLES = ("FIRST_KEY", "SECOND_KEY")


@dataclass(frozen=True)
class State:
    # The three of Telegram. All are empty once it is removed.
    token: str
    people: str
    stopped: bool
    network: str
    allowed: frozenset
    denied: frozenset
    keys: frozenset
    model: str
    notices: tuple


def stored_state(home, name):
    """Secrets are read from their files, so one that the entry names and the store lacks shows."""
    services = Services(Store(home))
    sandbox = services.store.get(name)
    record, channel = sandbox.record, sandbox.plan.channel("telegram")
    assert sandbox.plan == sandbox.session.plan
    assert [digest for digest in sandbox.secret_hashes() if services.get_private_text(sandbox, digest) is None] == []
    stored = channel_values.read_values(services, sandbox, channel) if channel else {}
    values = channel_values.reveal_values(channels.get_manifest("telegram"), stored)
    return State(
        values.get("botToken", ""),
        values.get("allowedIds", ""),
        bool(channel and channel.disabled),
        record.network,
        frozenset(record.allowed_hosts),
        frozenset(record.denied_hosts),
        frozenset((key.variable, services.get_private_text(sandbox, key.hash)) for key in record.tool_keys),
        record.model.model,
        services.store.notices.get_subscription(sandbox.id) or (),
    )


@dataclass
class Change:
    kind: str
    words: str
    # The state after it, or None where it is refused.
    effect: Callable
    variables: dict = field(default_factory=dict)

    def arguments(self, name):
        return [*self.kind.split(), name, *self.words.split()]


def _with_channel(**changes):
    return lambda state: replace(state, **changes) if state.token else None


def _without(keys, variable):
    return frozenset(each for each in keys if each[0] != variable)


def draw(random, state, tokens, canaries):
    """Mostly one that changes `state`. Beside others, it may turn out to change nothing, or be refused."""
    token, host, variable = random.choice(tokens), random.choice(HOSTS), random.choice(VARIABLES)
    people = f"{OWNER},{random.randrange(1000, 9999)}"
    model = random.choice([each for each in MODELS if each != state.model])
    mode = "open" if state.network == "strict" else "strict"
    secret = f"key-{random.getrandbits(96):024x}"
    bot = {"TELEGRAM_BOT_TOKEN": token, "TELEGRAM_ALLOWED_IDS": people}
    choices = [
        Change("channels stop", "telegram", _with_channel(stopped=True)),
        Change("channels start", "telegram", _with_channel(stopped=False)),
        Change("channels set", f"telegram TELEGRAM_ALLOWED_IDS={people}", _with_channel(people=people)),
        Change("channels rotate", "telegram --yes", _with_channel(token=token), {"TELEGRAM_BOT_TOKEN": token}),
        Change("channels remove", "telegram --yes", lambda s: replace(s, token="", people="", stopped=False)),
        Change("channels add", "telegram", lambda s: s if s.token else replace(s, token=token, people=people), bot),
        Change("network mode", mode, lambda s: replace(s, network=mode)),
        Change("network allow", host, lambda s: replace(s, allowed=s.allowed | {host}, denied=s.denied - {host})),
        Change("network deny", host, lambda s: replace(s, allowed=s.allowed - {host}, denied=s.denied | {host})),
        Change(
            "secrets add",
            f"{variable} --host keys.example --header X-Key",
            lambda s: replace(s, keys=_without(s.keys, variable) | {(variable, secret)}),
            {variable: secret},
        ),
        Change("secrets remove", variable, lambda s: replace(s, keys=_without(s.keys, variable))),
        Change("model set", f"--model {model}", lambda s: replace(s, model=model)),
        Change("notify set", "telegram", _with_channel(notices=("telegram",))),
        Change("notify clear", "", lambda s: replace(s, notices=())),
    ]
    telling = [each for each in choices if each.effect(state) not in (None, state)]
    if not state.token:
        telling += [each for each in telling if each.kind == "channels add"] * 4
    change = random.choice(telling) if random.random() > 0.03 else Change("rebuild", "--yes", lambda s: s)
    if change.kind == "secrets add":
        canaries.append(secret)
    return change
