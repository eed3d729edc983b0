"""Logs in to a model's provider, and replaces a login that has ended."""

import time
from contextlib import suppress
from dataclasses import replace

from portside.channels.polling import Poller
from portside.domain import model_list
from portside.domain.logins import LoginEnded, LoginService, Tokens
from portside.domain.model import ModelChoice
from portside.domain.sandbox import Sandbox
from portside.errors import Failure, ProviderFailure, UsageError
from portside.flows.core import shell_env
from portside.flows.core.context import Context
from portside.flows.core.transaction import SandboxTransaction
from portside.flows.credentials.model_access import has_ended, open_probe
from portside.launch.logins import find_service, list_logins
from portside.logins import device
from portside.net.client import Http
from portside.plan.types import hash_text
from portside.supervisor.client import logins


def require_engine(context: Context, sandbox: Sandbox, choice: ModelChoice | None = None) -> None:
    """Raise if the sandbox's engine cannot keep the login of one of its models, or of this one."""
    service = next(filter(None, map(find_service, [choice] if choice else sandbox.record.models)), None)
    if service and sandbox.has_engine and (reason := context.services.engine(sandbox).explain_no_logins()):
        summary = f"A sandbox on {sandbox.engine} cannot use a {service.name} login: {reason}."
        raise UsageError(summary, "Use a provider that takes a key, or another engine.")


def ensure(context: Context, sandbox: Sandbox, choice: ModelChoice) -> ModelChoice:
    """Return the choice with a login that has not ended. Its file is deleted again unless a commit refers to it."""
    service = find_service(choice)
    assert service
    require_engine(context, sandbox, choice)
    if _works(context, sandbox, choice):
        return choice
    if choice.key_hash:
        context.prompter.say(f"{sandbox.name} needs a new {service.name} login.")
    tokens = _log_in(context, shell_env.make_http(context, sandbox), service)
    file = logins.get_file(context.services, sandbox, hash_text(tokens.refresh))
    file.create(tokens)
    context.prompter.done(f"Logged in to {service.name}. Its terms govern this use.")
    return replace(choice, key_hash=file.id, verified=False)


def _works(context: Context, sandbox: Sandbox, choice: ModelChoice) -> bool:
    """Return False only for a login that has ended. An outage is left to the check of the model."""
    with suppress(ProviderFailure):
        try:
            if context.verify:
                open_probe(context.services, sandbox, choice, shell_env.make_http(context, sandbox))
        except LoginEnded:
            return False
    return not has_ended(context.services, sandbox, choice)


def _log_in(context: Context, http: Http, service: LoginService) -> Tokens:
    prompter = context.prompter
    with prompter.working(f"Asking {service.name} for a code"):
        code = device.request_code(http, service)
    prompter.say(service.hint)
    caption = f"Open this link, log in to {service.name}, and enter the code {code.user_code}"
    with prompter.showing_code(caption) as show:
        if prompter.can_show_code:
            show(service.page_url)
        else:
            prompter.say(f"{caption}\n{service.page_url}")
        for tokens in Poller(prompter, device.CODE_SECONDS).poll(lambda: device.poll(http, service, code)):
            if tokens:
                return tokens
            time.sleep(code.interval)
    summary = f"Nobody entered the {service.name} code in {device.CODE_SECONDS // 60} minutes."
    raise Failure(summary, f"{service.hint} Run the command again for a new code.")


def ask_to_keep(context: Context, choice: ModelChoice) -> ModelChoice:
    """Return the choice without its login, if the user wants another account."""
    has_login = find_service(choice) and choice.key_hash
    keep = not has_login or context.prompter.confirm("Stay with the account that is logged in?", True)
    return choice if keep else replace(choice, key_hash="")


def renew_ended(change: SandboxTransaction, sandbox: Sandbox) -> Sandbox:
    """Before a start, replace and commit each login that has ended or is missing, as after a restore.

    With no terminal, only a first start waits for a code, and only for the primary, since nobody may see it.
    """
    context = change.context
    require_engine(context, sandbox)
    for choice, _ in list_logins(sandbox):
        if not context.prompter.interactive and (sandbox.is_built or choice.role != "primary"):
            continue
        if (login_id := ensure(context, sandbox, choice).key_hash) != choice.key_hash:
            change.commit(_with_login(change.sandbox, choice, login_id))
            sandbox = _with_login(sandbox, choice, login_id)
    return sandbox


def _with_login(sandbox: Sandbox, choice: ModelChoice, login_id: str) -> Sandbox:
    return model_list.with_models(sandbox, model_list.with_key(sandbox.record.models, choice.endpoint, login_id))
