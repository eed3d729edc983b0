"""One sandbox, as the store keeps it. Secrets are named by their hashes."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from portside.domain.model import ModelChoice
from portside.errors import UsageError
from portside.plan.types import Plan

_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,62}")


def normalise_name(raw: str) -> str:
    name = raw.strip().lower()
    if not _NAME.fullmatch(name) or not raw.strip().isascii():
        # The text is not repeated, since a token pasted in the wrong place ends up here.
        raise UsageError(
            "That is not a valid sandbox name.",
            "Use up to 63 of a-z, 0-9 and `-`, starting with a letter or digit, such as `ada`.",
        )
    return name


def get_instance_name(sandbox_id: str) -> str:
    return f"portside-{sandbox_id}"


@dataclass(frozen=True)
class BotIdentity:
    """What is known of the account behind a channel's credentials."""

    # Placeholders are made from this, so it changes exactly when the bot does.
    seed: str
    identity: str = ""
    label: str = ""
    checked: bool = False


@dataclass(frozen=True)
class HostEnvironment:
    """Variables of the user's shell that the sandbox needs after that shell is gone."""

    # A hash, since the proxy's URL may hold a password.
    proxy: str = ""
    no_proxy: str = ""
    ca_file: str = ""
    timezone: str = ""


@dataclass(frozen=True)
class Snapshot:
    number: int
    agent_version: str
    taken: str
    # The patterns in the home that it holds, and its files' SHA-256. One of 0.3.0 has neither.
    paths: tuple[str, ...] = ()
    checksum: str = ""
    # If a rollback took it, of what it discarded: the number of the snapshot that the rollback restored.
    rolled_back_to: int = 0

    @property
    def trigger(self) -> Literal["rebuild", "rollback"]:
        return "rollback" if self.rolled_back_to else "rebuild"

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        paths: dict[str, Any] = {"paths": tuple(document.get("paths", ()))}
        return cls(**document | paths)


@dataclass(frozen=True)
class ToolKey:
    """A secret of the agent's tools. A preset says where it goes, or else `host` and `header` do."""

    variable: str
    hash: str
    preset: str = ""
    host: str = ""
    header: str = ""


@dataclass(frozen=True)
class Share:
    """A folder of the host, which the agent sees under `name`."""

    path: str
    name: str
    writable: bool = False
    # It was shared with --force, so `doctor` does not warn of what it holds.
    forced: bool = False


@dataclass(frozen=True)
class Invite:
    channel: str
    # The code is shown once and never stored.
    code_hash: str
    expires: float


@dataclass(frozen=True)
class EngineConfig:
    """Where an engine that runs images keeps the sandbox. Another shell's variables do not move it."""

    # The engine's own, such as a cluster's context and namespace.
    settings: Mapping[str, str] = field(default_factory=dict)
    image: str = ""
    # The way past the proxy that the engine was found to leave, and that the user accepted.
    accepted_gap: str = ""


@dataclass(frozen=True)
class EngineTarget:
    """An engine, and a sandbox's place there."""

    engine: str
    placement: EngineConfig = field(default_factory=EngineConfig)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        return cls(document["engine"], EngineConfig(**document["placement"]))


@dataclass(frozen=True)
class EngineMove:
    origin: EngineTarget
    destination: EngineTarget

    def get_other_end(self, engine_id: str) -> EngineTarget:
        return self.destination if engine_id == self.origin.engine else self.origin


@dataclass(frozen=True)
class SandboxRecord:
    """All that is not messaging state."""

    phase: Literal["unfinished", "unbuilt", "built"] = "unfinished"
    # What the user wants. What is so is asked of the supervisor.
    running: bool = False
    autostart: bool = False
    # Empty until the first build.
    agent_version: str = ""
    # What that build is to use, if not the pinned version.
    first_version: str = ""
    model: ModelChoice | None = None
    bots: Mapping[str, BotIdentity] = field(default_factory=dict)
    allowed_hosts: tuple[str, ...] = ()
    denied_hosts: tuple[str, ...] = ()
    surroundings: HostEnvironment = HostEnvironment()
    authority: str = ""
    # The overrides file as last applied, so that a half-made edit cannot break a restart.
    overrides: str = ""
    snapshots: tuple[Snapshot, ...] = ()
    # Paths in the agent's home that a committed change still has to delete.
    leftovers: tuple[str, ...] = ()
    network: Literal["strict", "open"] = "strict"
    tool_keys: tuple[ToolKey, ...] = ()
    shares: tuple[Share, ...] = ()
    invites: tuple[Invite, ...] = ()
    placement: EngineConfig = field(default_factory=EngineConfig)
    # any: it gets the first engine that works. chosen: its engine has nothing of it yet. settled: it may have.
    footing: Literal["any", "chosen", "settled"] = "settled"
    # Whether the proxy has seen all of the agent's groups. One from 0.3.0, a backup or an import may know others.
    began_empty: bool = False

    def secret_hashes(self) -> set[str]:
        own = {self.model.key if self.model else "", self.surroundings.proxy, self.authority, self.overrides}
        return (own | {key.hash for key in self.tool_keys}) - {""}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        plain: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in document.items()
        }
        nested: dict[str, Any] = {
            "model": ModelChoice.from_json(document["model"]) if document["model"] else None,
            "bots": {channel: BotIdentity(**bot) for channel, bot in document["bots"].items()},
            "surroundings": HostEnvironment(**document["surroundings"]),
            "snapshots": tuple(Snapshot.from_json(snapshot) for snapshot in document["snapshots"]),
            "tool_keys": tuple(ToolKey(**key) for key in document.get("tool_keys", ())),
            "shares": tuple(Share(**share) for share in document.get("shares", ())),
            "invites": tuple(Invite(**invite) for invite in document.get("invites", ())),
            "placement": EngineConfig(**document.get("placement", {})),
        }
        return cls(**plain | nested)


@dataclass(frozen=True)
class UpgradeJob:
    """A rebuild or rollback under way, with what it takes to undo it.

    stopping: the agent is held down, and its state is untouched.
    replacing: the agent is held down, and its state is only whole in the snapshot.
    trying: the new runtime is up, and not yet verified.
    withdrawing: the new runtime failed and is held down, and the state is as it left it.
    leaving: a move is verified and committed, and only the old engine's copy is still to be deleted.

    A move is `stopping` whenever the sandbox is on its origin, whose copy of the home is then whole.
    """

    kind: Literal["rebuild", "rollback"]
    stage: Literal["stopping", "replacing", "trying", "withdrawing", "leaving"]
    snapshot: Snapshot
    previous_plan: Plan
    previous_record: SandboxRecord
    move: EngineMove | None = None
    # The new agent may have answered somebody, so what it wrote is never replaced.
    served: bool = False

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"previous_plan": self.previous_plan.to_json()}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        move = document.get("move")
        return cls(
            document["kind"],
            document["stage"],
            Snapshot.from_json(document["snapshot"]),
            Plan.from_json(document["previous_plan"]),
            SandboxRecord.from_json(document["previous_record"]),
            EngineMove(EngineTarget.from_json(move["origin"]), EngineTarget.from_json(move["destination"]))
            if move
            else None,
            document.get("served", False),
        )


@dataclass(frozen=True)
class OnboardingSession:
    """How far onboarding has come."""

    plan: Plan
    steps: tuple[str, ...] = ()
    # The switches that it began with, such as `no-start`, so that a bare resume ends as it would have.
    switches: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sandbox:
    id: str
    name: str
    agent: str
    engine: str
    session: OnboardingSession
    registry_plan: Plan | None = None
    record: SandboxRecord = field(default_factory=SandboxRecord)
    job: UpgradeJob | None = None
    # 0 until it is first saved.
    revision: int = 0

    @property
    def instance(self) -> str:
        """What its engine knows it by."""
        return get_instance_name(self.id)

    @property
    def plan(self) -> Plan:
        return self.registry_plan or self.session.plan

    @property
    def is_paused(self) -> bool:
        """The agent stays down while its files are being changed."""
        return bool(self.record.leftovers) or (self.job is not None and self.job.stage not in ("trying", "leaving"))

    @property
    def is_provisioned(self) -> bool:
        """Until it is, no engine has to be asked about it."""
        return self.record.footing == "settled"

    @property
    def engine_target(self) -> EngineTarget:
        return EngineTarget(self.engine, self.record.placement)

    def with_engine(self, target: EngineTarget) -> Self:
        return replace(self, engine=target.engine).with_record(placement=target.placement)

    def with_placement(self, **changes: Any) -> Self:
        return self.with_record(placement=replace(self.record.placement, **changes))

    def with_plan(self, plan: Plan, *, register: bool = True) -> Self:
        """Once the registry has a plan, it and the session change together."""
        registered = plan if register or self.registry_plan else None
        bots = {channel: bot for channel, bot in self.record.bots.items() if plan.channel(channel)}
        return replace(self, session=replace(self.session, plan=plan), registry_plan=registered).with_record(bots=bots)

    def with_record(self, **changes: Any) -> Self:
        return replace(self, record=replace(self.record, **changes))

    def with_bot(self, channel_id: str, bot: BotIdentity) -> Self:
        return self.with_record(bots={**self.record.bots, channel_id: bot})

    def with_step(self, step: str) -> Self:
        return replace(self, session=replace(self.session, steps=tuple(dict.fromkeys((*self.session.steps, step)))))

    def secret_hashes(self) -> set[str]:
        """The secrets that it still needs."""
        needed = self.plan.secret_hashes() | self.record.secret_hashes()
        return (
            needed | self.job.previous_plan.secret_hashes() | self.job.previous_record.secret_hashes()
            if self.job
            else needed
        )
