"""Waiting for an agent."""

from portside.domain.sandbox import OnboardingSession, Sandbox
from portside.files import make_private_dir
from portside.flows.core import wait
from portside.flows.core.context import Context
from portside.plan.types import Plan
from portside.services import Services
from portside.store import Store
from portside.supervisor import protocol
from portside.supervisor.log import SandboxLog
from tests.support.harness.world import OWNER
from tests.support.standins.service import wait_for


def test_crashes_that_the_agent_recovered_from_fail_no_later_change(world, user):
    """Hermes exits at each /restart. A tool key's new value reaches the proxy alone, so nothing clears the count."""
    world.onboard()
    user.run("secrets", "add", "ada", "TAVILY_API_KEY", TAVILY_API_KEY="tvly-first-value")
    folder = Services.from_env().folder(Store(user.state).get("ada"))

    def is_back(exits):
        report = protocol.query_status(folder)
        return (report.crashes, report.agent) == (exits, "running") and user.inside("ada", "cat /tmp/pid", code=None)

    for exits in (1, 2):
        user.inside("ada", "kill -KILL $(cat /tmp/pid)", code=None)
        wait_for(lambda exits=exits: is_back(exits))
    user.run("secrets", "add", "ada", "TAVILY_API_KEY", TAVILY_API_KEY="tvly-second-value")
    assert protocol.query_status(folder).crashes == 2
    assert world.bot.ask(OWNER, "hello", expect="hello", timeout=20)


def test_a_failed_start_keeps_the_agents_words_out_of_the_summary(tmp_path):
    context = Context(Services(Store(tmp_path / "state")), None, {})
    sandbox = Sandbox("0123456789ab", "ada", "openclaw", "bubblewrap", OnboardingSession(Plan("ada", "openclaw")))
    log = SandboxLog(make_private_dir(context.services.folder(sandbox)))
    for source, text in [("agent", "no config"), ("portside", "cannot run the agent: ours"), ("agent", "no config")]:
        log.write(source, text)

    failure = wait._build_agent_failure(context, sandbox, "did not start", "/srv/ada is missing")

    assert (failure.summary, failure.detail) == ("OpenClaw did not start.", "Cause: /srv/ada is missing.\nno config")
