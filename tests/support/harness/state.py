"""Looking at, and staging, what Portside has stored."""

import base64
import json
import sys
from pathlib import Path

from portside.domain.sandbox import OnboardingSession, Sandbox
from portside.plan.types import Plan
from portside.store import Store
from tests.support.harness.user import User

STAGED = "PORTSIDE_MESSAGING_PLAN_B64"


def staged(plan):
    return {STAGED: base64.b64encode(json.dumps(plan).encode()).decode()}


def entry(user, name="ada"):
    return Store(user.state).get(name)


def stored_secrets(user):
    return {path.read_text() for path in (user.state / "secrets").rglob("*") if path.is_file()}


def boots(user, name="ada"):
    """How often the tiny agent has started."""
    return user.run("logs", name).out.count(" booted")


def killed_after(user, effects, *arguments, **variables):
    """Run a command and kill it after that many effects. Return None if it was killed, and else its result."""
    doomed = User(user.folder, user.secrets, [sys.executable, str(Path(__file__).with_name("dying.py")), str(effects)])
    doomed.environment = user.environment
    result = doomed.run(*arguments, code=None, **variables)
    return None if result.code == -9 else result


def draft(name, sandbox_id=None):
    return Sandbox(sandbox_id or f"id-{name}", name, "tiny", "bubblewrap", OnboardingSession(Plan(name, "tiny")))
