"""Matrix's enrolment and notices, against a real Synapse."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from aiohttp import web

from portside import channels
from portside.channels import base
from portside.channels.base import Notice
from portside.channels.matrix import CHANNEL, owner
from portside.errors import CredentialRejected, Failure, RateLimited, TlsFailure, Unreachable, UsageError
from portside.flows.core.inputs import clean_input
from portside.net.client import Http
from tests.support.harness.terminal import BACKSPACE, Terminal
from tests.support.standins.service import Service, random_text, wait_for


class Site(Service):
    """Serves these documents or redirects, by host and path, and knows nothing else."""

    hosts = ("example.org", "*.example.org")

    def __init__(self, documents):
        super().__init__()
        self.documents = documents

    async def handle(self, request):
        document = self.documents.get(request.url.host + request.path)
        if isinstance(document, str):
            return web.Response(status=301, headers={"Location": document})
        return web.json_response(document) if document else web.Response(status=404)


class Phone:
    """A prompter that hands the nonce to `act`, which runs beside the search."""

    def __init__(self, act):
        self.act, self.said = act, []
        self.say = self.said.append

    def warn(self, text, remedy):
        self.said.append(text)

    @contextmanager
    def showing_code(self, caption):
        with ThreadPoolExecutor() as pool:
            acting = pool.submit(self.act, nonce_in(caption))
            try:
                yield lambda _: None
            finally:
                acting.result()


def nonce_in(text):
    return re.search(r"send ([0-9a-f]{16})", text)[1]


@pytest.fixture
def bot(world, synapse, monkeypatch):
    monkeypatch.setattr(base, "OWNER_TIMEOUT", 15)
    account = synapse.register("bot")
    world.canaries.append(account.token)
    return account


def values(bot):
    return {"homeserver": bot.server.url, "accessToken": bot.token}


def find_owner(http, bot, phone):
    return CHANNEL.discover_owner(http, values(bot), CHANNEL.verify(http, values(bot)), phone)


def variables(world):
    return world.internet.environment | {"PORTSIDE_MODEL_KEY": world.model.key}


def stored(user):
    (channel,) = user.json("plan", "ada")["channels"]
    return {each["inputId"]: each["value"] for each in channel["inputs"]}


def test_verify_names_the_account_and_rooms_that_it_cannot_read(synapse, http, bot):
    proof = CHANNEL.verify(http, values(bot))
    assert (proof.identity, proof.problems) == (bot.id, ())
    bot.invite(encrypted=True)
    assert [problem.id for problem in CHANNEL.verify(http, values(bot)).problems] == ["channel.encrypted-room"]
    bot.invite()
    assert CHANNEL.verify(http, values(bot)).problems == ()
    bot.revoke()
    with pytest.raises(CredentialRejected) as refusal:
        CHANNEL.verify(http, values(bot))
    assert refusal.value.input_id == "accessToken"


@pytest.mark.parametrize(
    ("fault", "kind"), [("blocked", Unreachable), ("html", Unreachable), ("untrusted", TlsFailure)]
)
def test_only_the_homeserver_can_reject_a_token(world, http, fault, kind):
    world.internet.mount(Site({}))
    world.internet.fault("example.org", fault)
    with pytest.raises(kind):
        CHANNEL.verify(http, {"homeserver": "https://example.org", "accessToken": "token"})


def test_a_domain_may_name_its_homeserver_but_not_one_without_tls(world, http):
    named = {"base_url": "https://chat.example.org/"}
    documents = {
        "example.org/.well-known/matrix/client": {"m.homeserver": named},
        "chat.example.org/_matrix/client/versions": {"versions": ["v1.11"]},
    }
    site, given = world.internet.mount(Site(documents)), {"homeserver": "https://example.org", "accessToken": "token"}
    assert CHANNEL.derive_settings(http, given) == {"homeserver": "https://chat.example.org"}
    named["base_url"] = "http://chat.example.org"
    with pytest.raises(CredentialRejected, match="no Matrix homeserver"):
        CHANNEL.derive_settings(http, given)
    assert not any("Authorization" in request.headers for request in site.requests)


def test_the_well_known_document_is_followed_through_redirects_but_not_for_ever_or_out_of_tls(world, http):
    documents = {
        "www.example.org/.well-known/matrix/client": "/matrix.json",
        "www.example.org/matrix.json": {"m.homeserver": {"base_url": "https://chat.example.org"}},
        "chat.example.org/_matrix/client/versions": {"versions": ["v1.11"]},
    }
    world.internet.mount(Site(documents))
    start, given = "example.org/.well-known/matrix/client", {"homeserver": "https://example.org"}
    documents[start] = f"https://www.{start}"
    assert CHANNEL.derive_settings(http, given) == {"homeserver": "https://chat.example.org"}
    for location in (f"https://{start}", f"http://www.{start}", "//[", "ftp://example.org"):
        documents[start] = location
        with pytest.raises(CredentialRejected, match="no Matrix homeserver"):
            CHANNEL.derive_settings(http, given)


def test_a_token_that_will_expire_is_refused_and_a_lasting_one_is_not():
    manifest = channels.get_manifest("matrix")
    (item,), body = manifest.secrets, f"{random_text(30)}_{random_text(6)}"
    for prefix, words in (("mat", "expires"), ("mcr", "refresh token")):
        with pytest.raises(UsageError, match=words) as refusal:
            clean_input(manifest, item, f"{prefix}_{body}")
        assert "/login" in refusal.value.remedy
    for prefix in ("mct", "mpt"):
        assert clean_input(manifest, item, f"{prefix}_{body}") == f"{prefix}_{body}"


def test_the_owner_is_whoever_sends_the_nonce_and_strangers_rooms_are_left(synapse, http, bot):
    ann, stranger = synapse.register("ann"), synapse.register("stranger")
    own, lure, chat = bot.invite(), stranger.invite(bot), ann.invite(bot)

    def act(nonce):
        bot.await_room(lure)
        for text in ("hello", nonce[:-1], f"{nonce}0"):
            stranger.say(lure, text)
        wait_for(lambda: phone.said)
        ann.say(chat, f"{nonce.upper()}.")

    phone = Phone(act)
    assert find_owner(http, bot, phone) == ann.id
    assert bot.rooms == {own, chat}
    assert bot.call("GET", f"user/{bot.id}/account_data/m.direct") == {ann.id: [chat]}
    assert len(phone.said) == 1


@pytest.mark.parametrize("joined", [False, True])
def test_an_encrypted_room_is_named_and_a_plain_one_offered(synapse, http, bot, joined):
    ann = synapse.register("ann")
    sealed = ann.invite(bot, encrypted=True)
    if joined:
        bot.join(sealed)

    def act(nonce):
        ann.say_encrypted(sealed)
        wait_for(lambda: phone.said)
        (plain,) = ann.invites
        ann.join(plain)
        ann.say(plain, nonce)

    phone = Phone(act)
    assert find_owner(http, bot, phone) == ann.id
    assert phone.said == [f"The room with {ann.id} is encrypted, so the code cannot be read there."]
    assert len(bot.rooms - {sealed}) == 1
    assert bot.invites == []


def test_the_wait_for_the_owner_times_out_with_no_room_kept(synapse, http, bot, monkeypatch):
    monkeypatch.setattr(base, "OWNER_TIMEOUT", 1)
    monkeypatch.setattr(owner, "_POLL_SECONDS", 1)
    synapse.register("stranger").invite(bot)
    with pytest.raises(Failure, match="Nobody sent"):
        find_owner(http, bot, Phone(lambda _: None))
    assert (bot.rooms, bot.invites) == (set(), [])


def test_onboarding_lets_a_wrong_address_and_a_wrong_token_be_corrected(world, user, synapse, bot):
    ann, wrong = synapse.register("ann"), "https://nowhere.example"
    with Terminal(user, *world.onboarding("ada", "--channel", "matrix", "--no-start"), **variables(world)) as terminal:
        terminal.answer("homeserver", wrong)
        terminal.answer("access token", "not-the-token")
        terminal.answer("homeserver", BACKSPACE * len(wrong) + synapse.url)
        terminal.shows("rejected the Matrix access token")
        terminal.answer("homeserver")
        terminal.answer("access token", bot.token)
        terminal.shows("matrix.to")
        assert terminal.scan() == f"https://matrix.to/#/{bot.id}"
        ann.say(ann.invite(bot), nonce_in(terminal.visible))
        terminal.answer("May it browse the web?")
        terminal.finish()
    assert stored(user) == {"homeserver": synapse.url, "allowedUsers": ann.id}


def test_the_stored_token_goes_to_no_other_server(world, user, synapse, bot):
    other = world.internet.mount(Site({"example.org/_matrix/client/versions": {"versions": ["v1.11"]}}))
    given = variables(world) | bot.variables | {"MATRIX_ALLOWED_USERS": "@ann:localhost; @bob:example.org:8448"}
    user.run(*world.onboarding("ada", "--no-start"), **given)
    refusal = user.run("channels", "set", "ada", "matrix", "homeserver=https://example.org", code=2)
    assert "channels rotate ada matrix" in refusal.err
    rotate = ("channels", "rotate", "ada", "matrix")
    assert "MATRIX_ACCESS_TOKEN" in user.run(*rotate, code=2, MATRIX_HOMESERVER="https://example.org").err
    assert not any("Authorization" in request.headers for request in other.requests)

    moved = f"http://localhost:{synapse.port}"
    user.run(*rotate, MATRIX_HOMESERVER=moved, MATRIX_ACCESS_TOKEN=bot.log_in())
    assert stored(user) == {"homeserver": moved, "allowedUsers": "@ann:localhost,@bob:example.org:8448"}


def notify(bot, person, text, key=None):
    CHANNEL.send(Http(), values(bot), Notice(person.id, text, key or text))


def test_a_notice_goes_once_to_the_owners_own_chat_and_mentions_nobody(synapse, bot):
    ann = synapse.register("ann")
    room = ann.invite(bot)
    bot.join(room)
    text = f"@room {ann.id} <b>" + '"' * 31_900
    for _ in range(2):
        notify(bot, ann, text, "a/key with signs")
    events = ann.call("GET", f"rooms/{room}/messages?dir=b")["chunk"]
    sent = [event["content"] for event in events if event["type"] == "m.room.message"]
    assert sent == [{"msgtype": "m.text", "body": text, "m.mentions": {}}]
    assert bot.rooms == {room}
    [pushed] = wait_for(lambda: ann.call("GET", "notifications")["notifications"], 5, "the phone to be told")
    assert pushed["event"]["content"] == sent[0]
    bot.revoke()
    with pytest.raises(CredentialRejected):
        notify(bot, ann, "late")


def test_a_notice_avoids_shared_rooms_and_its_own_is_made_once(synapse, bot):
    ann, bob = synapse.register("ann"), synapse.register("bob")
    public = ann.call("POST", "createRoom", {"preset": "public_chat"})["room_id"]
    unfit = [ann.invite(bot, bob), ann.invite(bot, encrypted=True), public]
    for room in unfit:
        bot.join(room)
    bot.call("PUT", f"user/{bot.id}/account_data/m.direct", {ann.id: unfit})
    notify(bot, ann, "one")
    notify(bot, ann, "two")
    [made] = bot.rooms - set(unfit)
    ann.call("POST", f"rooms/{made}/leave")
    notify(bot, ann, "three")
    ann.join(made)
    assert ann.heard(made, bot) == ["three", "two", "one"]
    assert bot.rooms == {made, *unfit}
    assert not any(ann.heard(room, bot) for room in unfit)


def test_a_notice_does_not_sleep_through_a_rate_limit(world):
    class Busy(Service):
        async def handle(self, request):
            return web.json_response({"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": 1500}, status=429)

    busy = Busy()
    given = {"homeserver": world.internet.serve_plain(busy), "accessToken": "any"}
    with pytest.raises(RateLimited) as caught:
        CHANNEL.send(Http(), given, Notice("@ann:localhost", "text", "key"))
    assert (caught.value.retry_after, len(busy.requests)) == (1.5, 1)
