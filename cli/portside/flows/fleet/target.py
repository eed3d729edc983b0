"""Makes a sandbox match a spec, uncommitted, with the steps and guards of the single commands."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace

from portside import agents, channels
from portside.channels.base import Verification
from portside.domain import mcp_keys, model_list, network_rules
from portside.domain.budget import Budget, list_unpriced, require_prices
from portside.domain.invites import drop_invites
from portside.domain.limits import ResourceLimits
from portside.domain.model import ModelChoice
from portside.domain.sandbox import EngineTarget, Sandbox
from portside.domain.secret import Secret, Values, get_settings
from portside.errors import UsageError
from portside.flows.channels import groups, manage, rotate
from portside.flows.configure import browser, budget, limits, mcp, network, packages, shares, tool_keys
from portside.flows.configure.model import refuse_unusable
from portside.flows.core import shell_env
from portside.flows.core.channel_support import require_supported
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials import bots, channel_secrets, enroll, login, model, model_facts, model_needs
from portside.flows.deploy import engine_choice
from portside.flows.fleet.describe import build_network
from portside.flows.fleet.spec import LIMIT_FIELDS, ChannelSpec, Location, ModelSpec, SandboxSpec
from portside.launch import channel_values
from portside.launch.logins import find_service
from portside.models import endpoints, is_chosen, is_hosted
from portside.plan.change import require_channel, start_channel
from portside.plan.groups import remove_group
from portside.plan.manifest import ChannelManifest


@dataclass
class TargetBuilder:
    change: SandboxTransaction
    current: SandboxSpec
    wanted: SandboxSpec
    # The secrets that are new to the sandbox, by the keys of their slots.
    secrets: Mapping[tuple[str, ...], Secret]
    # Whether the sandbox is built, or is started by this change.
    is_live: bool
    # Surrounds each step. A trial notes the step's failure at that location in the entry, and goes on.
    step: Callable[[Location], AbstractContextManager[object]]
    is_trial: bool
    # Whether the real change asks providers, which a trial never does.
    will_verify: bool = True
    # The channels that are new, started or given a secret, and those that may claim a bot or a port anew.
    awaited: list[str] = field(default_factory=list)
    claiming: list[str] = field(default_factory=list)

    def build(self) -> Sandbox:
        """Return the target. The order lets each step's guards see what they depend on."""
        self._context, self._sandbox = self.change.context, self.change.sandbox
        if self.secrets or self.current.models != self.wanted.models or not self._sandbox.revision:
            self._sandbox = shell_env.capture_env(self.change, self._sandbox)
        for key, set_part in (
            ("engine", self._set_engine),
            ("network", self._open_network),
            ("models", self._set_models),
            ("channels", self._set_channels),
            ("toolKeys", self._set_tool_keys),
            ("mcp", self._set_servers),
            ("network", self._close_network),
            ("shares", self._set_shares),
            ("browser", self._set_browser),
            ("limits", self._set_limits),
            ("budget", self._set_budget),
            ("packages", self._install),
        ):
            with self.step((key,)):
                set_part()
        return self._sandbox

    def _set_engine(self) -> None:
        sandbox, engine_id = self._sandbox, self.wanted.engine
        if engine_id != self.current.engine:
            if sandbox.is_provisioned:
                remedy = f"Move it first, with `portside rebuild {sandbox.name} --engine {engine_id}`."
                raise UsageError(f"{sandbox.name} is on {sandbox.engine}, and `apply` moves no sandbox.", remedy)
            self._sandbox = sandbox.choose_engine(EngineTarget(engine_id))
        if self.is_live and not (sandbox.revision or self.is_trial):
            self._sandbox = engine_choice.assign_engine(self._context, self._sandbox)

    def _open_network(self) -> None:
        old, new = self.current.network, self.wanted.network
        if old == new:
            return
        self._sandbox = self._sandbox.with_record(
            network=new.mode,
            allowed_hosts=tuple(sorted(old.allow & new.allow)),
            private_hosts=tuple(sorted(old.private & new.private)),
            denied_hosts=tuple(sorted(old.deny & new.deny)),
        )
        if new.mode == "open" != old.mode:
            self._context.prompter.warn(network.OPEN_WARNING)
        for key, added in (("allow", new.allow - old.allow), ("private", new.private - old.private)):
            if added:
                with self.step(("network", key)):
                    hosts = network_rules.parse_hosts(sorted(added), private=key == "private")
                    # Each private service is named as one, so it needs no check that it was meant.
                    for batch in [[each] for each in hosts] if key == "private" else [hosts]:
                        self._sandbox = network.add_hosts(self._context, self._sandbox, batch, private=key == "private")

    def _close_network(self) -> None:
        old, new = self.current.network, self.wanted.network
        for typed in network_rules.parse_hosts(sorted(new.deny - old.deny)):
            with self.step(("network", "deny")):
                network.refuse_needed_host(self._sandbox, typed)
            self._sandbox = replace(self._sandbox, record=network_rules.deny(self._sandbox.record, typed))
        result = build_network(self._sandbox)
        if lost := (new.allow | new.private | new.deny) - (result.allow | result.private | result.deny):
            raise UsageError(f"The rule for {min(lost)} is undone by another one.", "List each host in one place.")
        if result != new:
            raise UsageError("A host is in two of the lists.", "List each host in one place.")

    def _set_models(self) -> None:
        saved, specs = self._sandbox.record.models, self.wanted.models
        is_new = not self._sandbox.revision
        if specs == self.current.models and not is_new and not any(key[0] == "models" for key in self.secrets):
            return
        if (self.is_live or self.current.models) and not (specs and specs[0].role == "primary"):
            raise UsageError("The sandbox needs a primary model.", "List one, with its `provider` and `model`.")
        # An endpoint that stays keeps its id, since the agent's placeholder is made from that.
        kept = {
            spec.name: found
            for spec in specs
            if (found := endpoints.find_by_address(saved, spec.choice)) and found.endpoint_name == spec.name
        }
        choices: list[ModelChoice] = []
        changed = []
        for spec in specs:
            with self.step(("models", spec.index)):
                choices.append(choice := self._build_model(spec, [*choices, *kept.values()]))
                changed += [] if choice in saved else [(spec, choice)]
        model_list.require_consistent(choices)
        self._sandbox = model_list.with_models(self._sandbox, choices).with_step("model")
        for spec, choice in changed:
            with self.step(("models", spec.index)):
                if is_chosen(choice):
                    refuse_unusable(self._sandbox.with_record(budget=Budget()), choice)

    def _build_model(self, spec: ModelSpec, others: list[ModelChoice]) -> ModelChoice:
        context, sandbox, saved = self._context, self._sandbox, self._sandbox.record.models
        sibling = endpoints.find_by_address([*others, *saved], spec.choice)
        same = endpoints.find_by_address([each for each in saved if each.model == spec.model], spec.choice)
        key = self.secrets.get(("models", spec.name))
        key_hash = self.change.put_secret(key) if key else sibling.key_hash if sibling else ""
        choice = replace(same or spec.choice, role=spec.role, context_window=spec.context_window, key_hash=key_hash)
        choice = endpoints.place(choice, others, spec.name)
        if not is_chosen(choice):
            if self.is_live:
                raise UsageError("The model needs its `model`, and its `url` if its provider has none.", "")
            return choice
        if same and not key and same.context_window == spec.context_window:
            return choice
        model_needs.require_enough_window(sandbox, choice)
        if service := find_service(choice):
            login.require_engine(context, sandbox, choice)
            if not (choice.key_hash or self.is_live):
                context.prompter.warn(f"Its first start asks for a {service.name} login.")
                return choice
            if not (choice.key_hash or context.prompter.interactive):
                remedy = "Run `apply` in a terminal, or create the sandbox with --no-start."
                raise UsageError(f"A {service.name} login needs a browser.", remedy)
            if not choice.key_hash:
                context.prompter.warn(f"You will be asked to log in to {service.name}.")
            choice = choice if self.is_trial else login.ensure(context, sandbox, choice)
        if self.is_trial:
            return choice
        key = context.services.get_credential(sandbox, choice.key_hash)
        return replace(model.verify(context, sandbox, choice, key), set_at=time.time())

    def _set_channels(self) -> None:
        for channel_id in sorted(self.current.channels.keys() - self.wanted.channels.keys()):
            self._context.prompter.warn(f"Removing {channel_id} deletes its token and pairing.")
            self._sandbox = manage.without_channel(self._sandbox, channel_id)
        for channel_id, spec in self.wanted.channels.items():
            secrets = {key[2]: value for key, value in self.secrets.items() if key[:2] == ("channels", channel_id)}
            if secrets or spec != self.current.channels.get(channel_id):
                with self.step(("channels", channel_id)):
                    self._set_channel(channels.get_manifest(channel_id), spec, secrets)

    def _set_channel(self, manifest: ChannelManifest, spec: ChannelSpec, secrets: Mapping[str, Secret]) -> None:
        context, old = self._context, self.current.channels.get(manifest.id, ChannelSpec({}))
        planned = self._sandbox.plan.channel(manifest.id)
        stored = channel_values.read_values(context.services, self._sandbox, planned) if planned else {}
        settings = {item.id: spec.settings.get(item.id, "") for item in manifest.settings}
        changed = {key: value for key, value in settings.items() if value != old.settings.get(key, "")}
        values = {**stored, **settings, **secrets}
        if planned and spec.stopped and not old.stopped:
            self._sandbox = manage.with_stopped(self._sandbox, manifest.id)
        if planned is None or not (planned.configured or spec.stopped):
            self._add_channel(manifest, spec, values)
        elif secrets:
            if not channel_values.is_complete(manifest, values):
                raise UsageError(f"{manifest.name} needs all its secrets at once.", "Set the variable of each.")
            result = self._verify(manifest, values)
            self._sandbox = rotate.with_secrets(self.change, self._sandbox, manifest, values, result)
            enroll.warn_if_open(context, manifest, changed)
        elif changed:
            self._sandbox = manage.with_settings(context, self._sandbox, manifest, changed)
        for group_id in old.groups.keys() - spec.groups.keys():
            plan = self._sandbox.plan
            self._sandbox = self._sandbox.with_plan(remove_group(plan, require_channel(plan, manifest.id), group_id))
        if old.groups and not spec.groups:
            context.prompter.warn(
                f"With no group listed on {manifest.id}, admitted people are answered in every group."
            )
        for rule in spec.groups.values():
            if rule != old.groups.get(rule.id):
                with self.step(("channels", manifest.id, "groups", rule.id)):
                    self._sandbox = groups.with_rule(context, self._sandbox, manifest, rule)
        if spec.stopped:
            return
        if old.stopped and self.is_trial:
            self._sandbox = self._sandbox.with_plan(start_channel(self._sandbox.plan, manifest.id))
        elif old.stopped:
            self._sandbox = manage.with_started(self.change, self._sandbox, manifest.id)
        if connects := bool(secrets or old.stopped or not (planned and planned.configured)):
            self.awaited.append(manifest.id)
        if connects or any(
            (item.exclusive or item.kind == "port") and item.id in changed for item in manifest.settings
        ):
            self.claiming.append(manifest.id)
            self.change.refuse_conflicts(self._sandbox, [manifest.id])

    def _add_channel(self, manifest: ChannelManifest, spec: ChannelSpec, values: Values) -> None:
        context, sandbox = self._context, self._sandbox
        require_supported(agents.get(sandbox.agent), manifest.id)
        if manifest.pairs_in_sandbox and not spec.stopped:
            scans_now = sandbox.record.running or (self.is_live and not sandbox.is_built)
            if scans_now and not context.prompter.can_show_code:
                remedy = "Run `apply` in a terminal or with --qr-file, or create the sandbox with --no-start."
                raise UsageError(f"{manifest.name} is paired by scanning a code.", remedy)
            when = "You will be asked" if scans_now else "Its next start asks you"
            context.prompter.warn(f"{when} to scan a {manifest.name} code.")
        result = self._verify(manifest, values)
        sandbox = enroll.apply_answers(self.change, sandbox, manifest, values, configured=True)
        sandbox = bots.record_bot(sandbox.with_plan(sandbox.plan), manifest, values, result, same_secrets=False)
        if spec.stopped:
            self._sandbox = manage.with_stopped(sandbox, manifest.id)
            return
        self.change.refuse_conflicts(sandbox, [manifest.id])
        channel_secrets.resolve_problems(context, sandbox, manifest, values, result)
        enroll.warn_if_open(context, manifest, values)
        if warning := channel_secrets.describe_no_allowlist(sandbox.name, require_channel(sandbox.plan, manifest.id)):
            context.prompter.warn(warning)
        self._sandbox = drop_invites(sandbox, manifest.id)

    def _verify(self, manifest: ChannelManifest, values: Values) -> Verification | None:
        if not self._context.verify:
            return None
        written = manifest.with_defaults(get_settings(values))
        # Storing another value than the file's would make every later run see a difference.
        for key, value in channel_secrets.derive_settings(self._context, self._sandbox, manifest, values).items():
            if value != written[key]:
                raise UsageError(f"{manifest.name} needs another {key}.", f"Write `{key}: {value}` for {manifest.id}.")
        return channel_secrets.verify(self._context, self._sandbox, manifest, values)

    def _set_tool_keys(self) -> None:
        record, wanted = self._sandbox.record, self.wanted.tool_keys
        self._sandbox = self._sandbox.with_record(
            tool_keys=tuple(key for key in record.tool_keys if key.variable in wanted),
            mcp_servers=tuple(each for each in record.mcp_servers if self._keeps_server(each.name)),
        )
        for variable, spec in wanted.items():
            value = self.secrets.get(("toolKeys", variable))
            if value or spec != self.current.tool_keys.get(variable):
                known = next((key.hash for key in record.tool_keys if key.variable == variable), "")
                value = value or self._context.services.get_credential(self._sandbox, known)
                others = tuple(key for key in self._sandbox.record.tool_keys if key.variable != variable)
                with self.step(("toolKeys", variable)):
                    sandbox = self._sandbox.with_record(tool_keys=others)
                    for place in sorted(spec.places, key=repr):
                        sandbox = tool_keys.bind(self.change, sandbox, place, spec.read_only, value)
                    if sum(key.variable == variable for key in sandbox.record.tool_keys) < len(spec.places):
                        raise UsageError("A key goes in one place at each host.", "List each host once.")
                    self._sandbox = sandbox

    def _keeps_server(self, name: str) -> bool:
        return self.current.mcp.get(name) == self.wanted.mcp.get(name)

    def _set_servers(self) -> None:
        before = self.change.sandbox
        for server in self.wanted.mcp.values():
            if self._keeps_server(server.name):
                continue
            with self.step(("mcp", server.name)):
                sandbox = self._sandbox
                is_replaced = self.current.overrides != self.wanted.overrides
                mcp.check_server(
                    self._context.services, sandbox.with_record(overrides_hash="") if is_replaced else sandbox, server
                )
                # A key that came with the server goes with it again, as after `mcp add`.
                owned = {variable for each in before.record.mcp_servers for variable in each.own_keys}
                own = [
                    key
                    for key in sandbox.record.tool_keys
                    if mcp_keys.is_binding_of(server, key) and server.url
                    if key.variable in owned or key.variable not in self.current.tool_keys
                ]
                others = tuple(key for key in sandbox.record.tool_keys if key not in own)
                self._sandbox = mcp_keys.attach(sandbox.with_record(tool_keys=others), server, own)

    def _set_shares(self) -> None:
        wanted = self.wanted.shares
        kept = tuple(share for share in self._sandbox.record.shares if share.path in wanted)
        self._sandbox = self._sandbox.with_record(shares=kept)
        for path, spec in wanted.items():
            if spec != self.current.shares.get(path):
                with self.step(("shares", spec.index)):
                    sandbox = self._sandbox
                    share = shares.build_share(self._context, sandbox, path, writable=spec.writable, force=spec.forced)
                    others = tuple(each for each in sandbox.record.shares if each.path != path)
                    shares.warn_about_share(self._context, share, others)
                    by_path = {each.path: each for each in (*sandbox.record.shares, replace(share, forced=spec.forced))}
                    self._sandbox = sandbox.with_record(shares=tuple(by_path.values()))

    def _set_browser(self) -> None:
        if self.wanted.browser and not self.current.browser:
            browser.require_tool(self._sandbox.agent)
        self._sandbox = self._sandbox.with_record(browser=self.wanted.browser)

    def _set_limits(self) -> None:
        old, needs_more = asdict(self.current.limits), self.wanted.browser > self.current.browser
        for key, name in LIMIT_FIELDS.items():
            if (amount := getattr(self.wanted.limits, name)) != old[name] or needs_more:
                with self.step(("limits", key)):
                    limits.require_startable(self._context.services, self._sandbox, ResourceLimits(**{name: amount}))
        self._sandbox = self._sandbox.with_record(limits=self.wanted.limits)

    def _set_budget(self) -> None:
        self._sandbox = self._sandbox.with_record(budget=self.wanted.budget)
        same_models = self.current.models == self.wanted.models
        if not self.wanted.budget.caps_dollars or (same_models and self.current.budget == self.wanted.budget):
            return
        try:
            if self.is_trial and not same_models:
                self._check_prices()
            else:
                self._sandbox = budget.with_prices(self._sandbox)
        except UsageError as error:
            raise error.reword(remedy="Cap tokens instead, with `dailyTokens` or `monthlyTokens`.") from None

    def _check_prices(self) -> None:
        """Refuse a model that will have no price. Only warn if its provider may yet give one, or resolve an alias."""
        sandbox = self._sandbox
        filled = (model_facts.fill_unknown(sandbox, each) for each in list_unpriced(sandbox.record.models))
        for choice in list_unpriced(filled):
            if choice.verified or find_service(choice) or not self.will_verify:
                require_prices(sandbox.name, self.wanted.budget, [choice])
            elif is_hosted(choice):
                summary = f"{choice.reference} has no known price."
                self._context.prompter.warn(summary, "Unless its provider gives one, the cap in dollars is refused.")

    def _install(self) -> None:
        before = self.change.sandbox
        if self.current.packages != self.wanted.packages:
            self._sandbox = packages.with_packages(self._sandbox, self.wanted.packages)
        # A sandbox that is not built gets these at its first start.
        if before.is_built and not self.is_trial:
            if before.record.running or set(self.wanted.packages) - set(self.current.packages):
                self._sandbox = packages.install(self._context, before, self._sandbox)
            if self.wanted.browser > self.current.browser:
                self._sandbox = browser.install(self._context, self._sandbox)
