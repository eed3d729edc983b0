"""The proxy's input (the policy) and output (events and invite matches). It is cheap to import, for `status`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from portside.codec import stored_as
from portside.domain.budget import Budget, DaySpent
from portside.domain.events import ProxyEvent
from portside.domain.logins import LoginService, Tokens
from portside.domain.model import Price
from portside.egress.guard_rules import ChatAccess, Guard
from portside.net.proxy_settings import ProxySettings
from portside.plan.manifest import GroupFields, MessageFields

SlotKind = Literal["path", "header", "basic", "query", "form", "json", "frame", "assertion"]
# A protocol that reads by POST. `read_only.py` tells its reads from its writes.
ReadProtocol = Literal["", "git", "graphql"]
EventKind = Literal["refused", "unreachable", "tls", "reply", "port", "group", "chat", "token"]
# The status of a `group` event in which someone who is not admitted added the bot.
ADDED_BY_STRANGER = 403
# The owner of the rules that `network allow` makes.
USER_OWNER = "user"


@dataclass(frozen=True)
class HostRule:
    """Allows a host. `*.example.com` covers every name below example.com, and not example.com itself."""

    owner: str
    host: str
    ports: tuple[int, ...] = (443,)
    # True only for an address that the user gave for a service of their own, such as a local model.
    private: bool = False
    # For a private service opened with --private: it is dialled directly, and never at a link-local address.
    direct: bool = False


@stored_as(only_path="at")
@dataclass(frozen=True)
class Slot:
    """One place where a placeholder becomes its secret.

    | kind   | name                                        | what is replaced                                 |
    | path   | a prefix, such as `/bot`                    | the rest of that path segment                    |
    | header | a header's name                             | its whole value, or all after `Bearer ` or such  |
    | basic  | a header's name                             | the user or the password of its Basic credentials |
    | query  | a parameter's name                          | its whole value                                  |
    | form   | a field of a URL-encoded body               | its whole value                                  |
    | json   | a dotted path in a JSON body                | its whole value                                  |
    | frame  | a dotted path in a JSON WebSocket message   | its whole value, in messages that match `when`   |

    An `assertion` is a form field too, holding a JWT whose issuer is the placeholder. The secret is a key file, and
    the whole form is replaced by one that asks for `scope`, signed with that key.
    """

    host: str
    kind: SlotKind
    name: str
    port: int = 443
    # A secret leaves without TLS only where the user's own URL says http.
    tls: bool = True
    # Top-level keys of the message, each with the values that it may have: {"op": (2, 6)}.
    when: Mapping[str, tuple[int | str, ...]] = field(default_factory=dict)
    # The only path at which the slot applies, where `*` is one plain segment. Empty for all.
    only_path: str = ""
    scope: str = ""
    # For a header: another header that the bare secret is sent in instead, as Azure's `api-key`.
    sent_as: str = ""
    # Whether a call that carries the secret is refused unless it is a GET, a HEAD or a read of `read_protocol`.
    read_only: bool = False
    read_protocol: ReadProtocol = ""


@dataclass(frozen=True)
class ProxyCredential:
    owner: str
    placeholder: str
    secret: str = field(repr=False)
    slots: tuple[Slot, ...]
    # Close codes, and values of `error` in a JSON reply of 200 or 400, that mean what a 401 does.
    refusals: tuple[int | str, ...] = ()
    # The key of a JSON answer that holds such a value, if the provider has codes of its own.
    refusal_key: str = ""


@dataclass(frozen=True)
class ProxyLogin:
    """A login. The owner's credential has its id for a secret, and a call that gets that gets the access token."""

    owner: str
    id: str
    service: LoginService
    # What a refusal tells the owner to run once the login has ended.
    renew_command: str
    # Only for a proxy that cannot read this host's file of the login.
    tokens: Tokens | None = None


@dataclass(frozen=True)
class ProxyRefreshToken:
    """A tool key that its provider may replace at each use. The newest value is kept and lent as a login is."""

    owner: str
    # The hash of the value that the user gave.
    id: str
    tokens: Tokens | None = None


@stored_as(socket_hosts="sockets")
@dataclass(frozen=True)
class InviteWatch:
    """The code of an invite or of a question about a host, to be looked for in what a provider sends to the agent."""

    owner: str
    code_hash: str
    expires: float
    # A pattern for the path of the call that fetches messages. Only one that carries the owner's secret counts.
    path: str = ""
    # Hosts, wildcards included, whose WebSockets bring messages. They are decrypted while the watch lasts.
    socket_hosts: tuple[str, ...] = ()
    # For a question: the person whose answer is withheld from the agent, and where a delivery holds it.
    sender: str = ""
    messages: MessageFields | None = None
    # If those sockets' frames are protobuf, the number of the field that holds the JSON.
    payload_field: int = 0


@dataclass(frozen=True)
class UpdateFeed:
    """The call that fetches a bot's updates, and where its reply shows a group."""

    owner: str
    # A pattern for the call's path. Only a call that carries the owner's secret counts.
    path: str
    groups: GroupFields


@stored_as(seen_at="seen")
@dataclass(frozen=True)
class InviteMatch:
    """A provider's reply or frame that held a watched code. The channel's adapter finds its sender and chat."""

    owner: str
    seen_at: float
    text: str = field(repr=False)
    # Whether the code is that of a question about a host.
    is_answer: bool = False


@stored_as(truncates_prompts="cuts_prompts")
@dataclass(frozen=True)
class ModelServer:
    """Where one model's chat calls go. The proxy records how they end."""

    owner: str
    host: str
    port: int
    # Whether it answers 200 to a prompt that it had to cut, as Ollama does.
    truncates_prompts: bool = False
    model: str = ""
    # Whether the agent has another model to turn to. After a slow failure, its calls are then refused for a while.
    has_fallback: bool = False
    # How long a streamed reply may take to begin. 0 for no limit.
    reply_seconds: float = 0
    # The name of its endpoint, under which its tokens are counted.
    provider: str = ""
    price: Price | None = None
    # A cap in dollars does not stop it.
    is_self_hosted: bool = False


@stored_as(
    ca_pem="authority",
    proxy_settings="uplink",
    update_feeds="inboxes",
    chat_access="audiences",
    pinned_events="learned",
)
@dataclass(frozen=True)
class ProxyPolicy:
    # The sandbox's own CA: its certificate and private key, as one PEM text.
    ca_pem: str = field(repr=False)
    rules: tuple[HostRule, ...] = ()
    credentials: tuple[ProxyCredential, ...] = ()
    # Hosts, wildcards included, that are refused whatever a rule says.
    denied: tuple[str, ...] = ()
    # `GET /via/NAME/rest` sent to the proxy itself goes to this origin's `/rest`, if a rule admits it. That serves
    # clients that ignore proxy variables, and services on the host's loopback, which the sandbox cannot name.
    # A query after the origin is added to every request.
    aliases: Mapping[str, str] = field(default_factory=dict)
    proxy_settings: ProxySettings = field(default_factory=ProxySettings)
    watches: tuple[InviteWatch, ...] = ()
    update_feeds: tuple[UpdateFeed, ...] = ()
    # The sandbox's name, for the command that a refusal suggests.
    sandbox: str = "NAME"
    model_servers: tuple[ModelServer, ...] = ()
    guards: tuple[Guard, ...] = ()
    chat_access: tuple[ChatAccess, ...] = ()
    # The pinned events of earlier runs, for a proxy that has no disk of its own.
    pinned_events: tuple[ProxyEvent, ...] = ()
    logins: tuple[ProxyLogin, ...] = ()
    refresh_tokens: tuple[ProxyRefreshToken, ...] = ()
    # The sandbox's time zone, in which usage is counted by the day.
    timezone: str = "UTC"
    budget: Budget = field(default_factory=Budget)
    # This month's totals, for a proxy whose own journal may lack them.
    spent: tuple[DaySpent, ...] = ()

    @property
    def login_ids(self) -> list[str]:
        """The names of the files in which the proxy keeps tokens."""
        return [login.id for login in self.logins] + [token.id for token in self.refresh_tokens]

    @property
    def makes_matches(self) -> bool:
        """Whether the proxy may match something for the host: an invite's code, or a listed group's move."""
        return bool(self.watches) or any(access.listed_groups for access in self.chat_access)
