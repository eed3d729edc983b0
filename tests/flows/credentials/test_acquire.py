"""A channel's token, a model's key and a tool's key are supplied, compared and refused in the same way."""

import json
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from portside.domain.credentials import (
    MODEL,
    MODEL_KEY_VARIABLE,
    CredentialRef,
    Owner,
    list_credentials,
    with_credential,
)
from portside.domain.model import ModelChoice
from portside.domain.sandbox import ToolKey
from portside.domain.secret import Secret
from portside.errors import CredentialRejected, MissingInput, UsageError
from portside.flows.backup import adapt
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials import acquire, kinds
from portside.parsing.service_account import canonicalize
from portside.plan.types import Plan, PlannedChannel, hash_text
from portside.services import Services
from tests.support.harness.state import draft
from tests.support.standins.googlechat import GoogleChat

REFS = {
    "channel": CredentialRef(Owner("channel", "telegram"), "TELEGRAM_BOT_TOKEN"),
    "model": CredentialRef(MODEL, MODEL_KEY_VARIABLE),
    "tool": CredentialRef(Owner("tool", "EXA_API_KEY"), "EXA_API_KEY"),
}


class ScriptedPrompter:
    def __init__(self, typed):
        self.interactive, self.typed, self.said = bool(typed), list(typed), ""

    def say(self, *lines, detail=""):
        self.said += " ".join([*lines, detail, ""])

    warn = say

    def working(self, label):
        return nullcontext()

    def secret(self, question):
        return self.typed.pop(0)


def make_sandbox(ref):
    """Return a sandbox whose only credential is this one."""
    planned = (PlannedChannel(ref.owner.id, "token-paste"),) if ref.owner.kind == "channel" else ()
    sandbox = replace(draft("ada"), agent="openclaw").with_plan(Plan("ada", "openclaw", channels=planned))
    model = ModelChoice("openai", "gpt-5-mini") if ref.owner == MODEL else None
    keys = (ToolKey(ref.variable, "", "exa"),) if ref.owner.kind == "tool" else ()
    return with_credential(sandbox.with_record(model=model, tool_keys=keys), ref)


class Case:
    """A saved sandbox that knows its credential's hash, and lacks the secret."""

    def __init__(self, world, kind):
        self.kind, self.env, self.services = kind, world.internet.environment, Services.from_env()
        self.secret = world.bot.token if kind == "channel" else world.model.key
        self.other, self.variable = self.secret[:-4] + "0000", REFS[kind].variable
        self.expect(self.secret)

    def expect(self, secret):
        self.ref, saved = replace(REFS[self.kind], hash=hash_text(secret)), self.services.store.find("ada")
        self.services.store.save(replace(make_sandbox(self.ref), revision=saved.revision if saved else 0), [])

    @property
    def sandbox(self):
        return self.services.store.get("ada")

    @property
    def stored(self):
        (ref,) = list_credentials(self.sandbox)
        return self.services.get_credential(self.sandbox, ref.hash).reveal()

    def context(self, exported="", typed=(), *, verify=False, **more):
        self.prompter = ScriptedPrompter(typed)
        return Context(self.services, self.prompter, self.env | {self.variable: exported} | more, verify)

    def supply(self, *arguments, **options):
        acquire.supply_missing(SandboxTransaction(self.context(*arguments, **options), self.sandbox), self.sandbox)
        assert self.prompter.typed == []
        assert self.secret not in self.prompter.said
        return self.prompter.said


def the_same_secret_is_recognised_and_makes_a_revision(case):
    revision = case.sandbox.revision
    assert "is the same" in case.supply(f"'{case.secret}\u200b'\r\n", verify=True)
    assert (case.stored, case.sandbox.revision) == (case.secret, revision + 1)


def another_secret_is_accepted_and_called_different(case):
    assert f"{case.variable} is a different" in case.supply(case.other)
    assert case.stored == case.other


def the_known_secret_is_found_in_any_variable(case):
    case.supply(MY_OWN_NAME=case.secret)
    assert case.stored == case.secret


def the_known_secret_is_accepted_whatever_its_format(case):
    case.expect(odd := "an old secret with ***")
    case.supply(typed=[odd])
    assert case.stored == odd


def a_wrapped_export_is_matched_by_a_restore(case):
    context = case.context(f"{case.secret[:20]}\n  {case.secret[20:]}")
    assert adapt.bind_credentials(context, case.sandbox, {})[1] == {case.ref.hash: Secret(case.secret)}
    assert adapt.bind_credentials(case.context(case.other), case.sandbox, {})[1] == {}


def a_malformed_export_is_named_and_a_terminal_is_asked(case):
    said = case.supply(case.secret[:20] + "***", typed=[case.secret])
    assert f"{case.variable}: " in said and "masked" in said
    assert case.stored == case.secret


def a_placeholder_is_refused(case):
    with pytest.raises(UsageError, match="is a placeholder"):
        acquire.normalise(kinds.describe(case.sandbox, case.ref), f"1234567890:portside-{'0a' * 16}")


def a_rejected_secret_is_not_stored_and_the_old_hash_stays(case):
    if case.kind == "tool":
        # Only the tool itself can verify its key.
        case.supply(case.other, verify=True)
        assert case.stored == case.other
        return
    with pytest.raises(CredentialRejected) as failure:
        case.supply(case.other, verify=True)
    assert case.variable in failure.value.remedy
    assert (case.stored, list_credentials(case.sandbox)) == ("", [case.ref])
    assert "rejected" in case.supply(case.other, typed=[case.secret], verify=True)
    assert case.stored == case.secret


def a_missing_secret_is_named_and_only_a_tool_goes_without(case):
    assert acquire.list_missing(case.context(), case.sandbox) == [case.ref]
    if case.kind == "tool":
        assert f"{case.variable} has no value" in case.supply()
    else:
        with pytest.raises(MissingInput, match=case.variable):
            case.supply()


def an_export_never_replaces_a_stored_secret(case):
    case.supply(case.secret)
    for exported, warns in ((case.secret, False), (case.other, True)):
        assert case.supply(exported) == ""
        acquire.warn_unused_exports(case.context(exported), case.sandbox)
        assert (f"{case.variable} is not the" in case.prompter.said) == warns
    assert case.stored == case.secret


@pytest.mark.parametrize("kind", REFS)
@pytest.mark.parametrize(
    "scenario",
    [
        the_same_secret_is_recognised_and_makes_a_revision,
        another_secret_is_accepted_and_called_different,
        the_known_secret_is_found_in_any_variable,
        the_known_secret_is_accepted_whatever_its_format,
        a_wrapped_export_is_matched_by_a_restore,
        a_malformed_export_is_named_and_a_terminal_is_asked,
        a_placeholder_is_refused,
        a_rejected_secret_is_not_stored_and_the_old_hash_stays,
        a_missing_secret_is_named_and_only_a_tool_goes_without,
        an_export_never_replaces_a_stored_secret,
    ],
)
def test_every_kind_of_credential_behaves_alike(world, scenario, kind):
    scenario(Case(world, kind))


def test_a_restore_knows_a_key_file_by_its_path(tmp_path):
    (path := tmp_path / "key.json").write_text(json.dumps(GoogleChat().key_file(), indent=2))
    secret = Secret(canonicalize(path.read_text()))
    ref = CredentialRef(Owner("channel", "googlechat"), "GOOGLECHAT_SERVICE_ACCOUNT", secret.hash)
    context = Context(SimpleNamespace(), ScriptedPrompter(()), {ref.variable: str(path)})

    assert adapt.bind_credentials(context, make_sandbox(ref), {})[1] == {ref.hash: secret}
