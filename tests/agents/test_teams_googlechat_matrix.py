"""Teams, Google Chat and Matrix, with a real Synapse, on each real agent, from one sandbox and one boot."""

import pytest

from tests.support.agents.matrix_scenario import MatrixScene
from tests.support.harness.world import World
from tests.support.standins import googlechat, teams
from tests.support.standins.webhooks import Key, call

pytestmark = pytest.mark.agent


@pytest.fixture(scope="module", params=["openclaw", "hermes"])
def world(request, tmp_path_factory, synapse):
    with World(tmp_path_factory.mktemp(request.param)) as world:
        world.teams = world.internet.mount(teams.Teams())
        world.google = world.internet.mount(googlechat.GoogleChat())
        world.canaries += [*world.teams.secrets, *world.google.secrets]
        world.matrix = MatrixScene(world, synapse, reports_missing_keys=request.param == "hermes")
        answers = world.internet.environment | world.teams.answers | world.google.answers | world.matrix.answers
        flags = [f"--channel={channel}" for channel in ("teams", "googlechat", "matrix")]
        arguments = world.onboarding("ada", *flags, agent=request.param)
        world.user.run(*arguments, PORTSIDE_MODEL_KEY=world.model.key, **answers)
        # From here on, only a token that the agent fetched through the proxy is good.
        world.teams.tokens.clear()
        world.google.tokens.clear()
        yield world


def refuses_forgeries_and_strangers(service, stranger):
    forger = Key()
    forger.id = service.signing_key.id
    assert service.say(stranger, "say: let me in by forgery", key=forger) in (401, 403)
    assert call(service.port, service.path)[0] in (400, 401)
    assert service.say(stranger, "say: let me in") == 200
    assert service.say(stranger, "say: let me in here", group="lobby") == 200


def test_teams_answers_the_owner_alone(world):
    refuses_forgeries_and_strangers(world.teams, teams.STRANGER)
    private = world.teams.ask(teams.OWNER, "say: hello", expect="echo: hello")
    group = world.teams.ask(teams.OWNER, "say: all", expect="echo: all", group="team")
    assert (private, group) == (f"a:{teams.OWNER}", "19:team@thread.v2")
    assert {where for where, _ in world.teams.sent} == {private, group}
    assert not world.model.heard("let me in")


def test_google_chat_answers_those_listed_by_address_or_by_id_alone(world):
    refuses_forgeries_and_strangers(world.google, googlechat.STRANGER)
    private = world.google.ask(googlechat.OWNER, "say: hello", expect="echo: hello")
    group = world.google.ask(googlechat.FRIEND, "say: all", expect="echo: all", group="team")
    assert (private, group) == ("spaces/1042", "spaces/team")
    assert {where for where, _ in world.google.sent} == {private, group}
    assert not world.model.heard("let me in")
    assert {claims["scope"] for claims in world.google.granted} == {googlechat.SCOPE}


def test_runs_command_answers_with_no_model_call(world):
    for service, people in ((world.teams, teams), (world.google, googlechat)):
        assert service.say(people.STRANGER, "/runs") == 200
        private = service.ask(people.OWNER, "/runs", expect="onboard succeeded")
        assert [where for where, said in service.sent if "onboard succeeded" in said] == [private]
    assert not world.model.heard("/runs")


def test_matrix_answers_the_owner_alone(world):
    world.matrix.assert_owner_alone_is_answered()


def test_matrix_takes_a_new_token(world):
    world.matrix.assert_a_new_token_takes_over()


def test_the_agents_own_pages_are_out_of_reach(world):
    for path in ("/", "/healthz", "/health", "/v1/chat/completions", "/tools/invoke"):
        for method in ("GET", "POST"):
            assert call(world.google.port, path, method=method) == (404, b"Not found.\n")


def test_no_secret_is_in_the_sandbox(world, user):
    assert [row["connected"] for row in user.json("status", "ada")["channels"]] == [True] * 3
    # The output of every command is searched for the secrets.
    assert "@portside.invalid" in user.inside("ada", "env; find /etc/portside -type f -exec cat {} +")
    assert user.leaks() == []


def test_google_chat_takes_a_project_number_for_audience(world, user):
    world.google.audience = "123456789012"
    user.run("channels", "set", "ada", "googlechat", "audienceType=project-number", "audience=123456789012")
    world.google.wait_for(lambda: world.google.say(googlechat.STRANGER, "hello") == 200, what="the new audience")
    assert world.google.ask(googlechat.OWNER, "say: again", expect="echo: again") == "spaces/1042"
