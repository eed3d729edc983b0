"""`model set`: changes the model, its provider or its key."""

import time
from dataclasses import replace

from portside import models
from portside.domain.credentials import MODEL_KEY_VARIABLE
from portside.domain.model import ModelChoice
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Secret
from portside.errors import MissingInput
from portside.flows.core import shell_env
from portside.flows.core.context import Context
from portside.flows.credentials import acquire, kinds, model
from portside.flows.credentials.model import ModelFlags
from portside.flows.deploy.apply import apply_with_rollback
from portside.flows.deploy.upgrade import transaction
from portside.supervisor import protocol
from portside.supervisor.client import observe


def set_model(context: Context, name: str, flags: ModelFlags) -> bool:
    with transaction(context, name) as change:
        saved = change.sandbox.record.model
        choice = model.apply_flags(context, saved, flags)
        key = model.read_env_key(context, choice)
        if not flags and choice and context.prompter.interactive:
            choice, key = _ask_again(context, choice)
        elif not (flags or key) and choice:
            needed = f"--provider, --model, --model-url or --context-window, or a new key in {MODEL_KEY_VARIABLE}"
            raise MissingInput([needed])
        if choice and key:
            choice = replace(choice, key_hash=change.put_secret(key))
        choice = model.configure(change, choice, flags)
        same = saved and saved.verified and replace(choice, verified=True, set_at=saved.set_at) == saved
        changed = not same or change.secret_restored
        if not (changed or (context.verify and _is_model_failing(context, change.sandbox))):
            return False
        if choice != saved or context.verify:
            choice = replace(choice, set_at=time.time())
        target = shell_env.capture_env(change, change.sandbox).with_record(model=choice)
        return apply_with_rollback(change, target.with_step("model")) and changed


def _is_model_failing(context: Context, sandbox: Sandbox) -> bool:
    events = protocol.read_events(context.services.folder(sandbox), observe.get_state(context.services, sandbox)[1])
    return observe.find_model_problem(sandbox, events) is not None


def _ask_again(context: Context, saved: ModelChoice) -> tuple[ModelChoice, Secret]:
    chosen = model.choose_provider(context, saved.provider)
    choice = model.with_model(saved, "") if chosen.provider == saved.provider else chosen
    if not models.is_hosted(choice):
        choice = model.ask_address(context, choice)
    spec = replace(kinds.describe_model_key(choice), skip_hint="Enter keeps it")
    return choice, acquire.ask(context, spec) if choice.key_hash else Secret()
