"""An invite on Matrix: a real Synapse and the installed command, with the agent's sync made by hand in its sandbox."""

import json

from tests.support.harness.synapse import Synapse
from tests.support.standins.service import wait_for

SYNC = """
import json, urllib.request as web
held = json.load(open("/etc/portside/tiny.json"))["channels"]["matrix"]
bearer = {"Authorization": "Bearer " + held["accessToken"]}
print(web.urlopen(web.Request(held["homeserver"] + "/_matrix/client/v3/sync", headers=bearer)).read().decode())
"""


def test_the_guest_names_a_room_with_the_code_and_gets_a_plain_direct_chat(world, user, tmp_path_factory):
    with Synapse(tmp_path_factory.mktemp("synapse")) as synapse:
        bot, owner, guest, stranger = map(synapse.register, ("bot", "owner", "guest", "stranger"))
        world.onboard()
        user.run("channels", "add", "ada", "matrix", "--no-verify", MATRIX_ALLOWED_USERS=owner.id, **bot.variables)
        invite = user.json("channels", "invite", "ada", "matrix")
        assert bot.id in invite["instruction"]
        for person, name in ((stranger, "join-aaaaaaaaaaaaaaaa"), (guest, invite["code"])):
            person.call("POST", "createRoom", {"preset": "private_chat", "name": name, "invite": [bot.id]})

        # The greeting waits for the agent to be connected, and the tiny one has no Matrix of its own.
        user.inside("ada", """kill -STOP $(cat /tmp/pid); echo '{"matrix": true}' > /tmp/health.json""")

        synced = user.run("exec", "ada", "--", "python3", "-c", SYNC).out

        assert len(json.loads(synced)["rooms"]["invite"]) == 2
        assert invite["code"] not in synced
        (room,) = wait_for(lambda: guest.invites, 30, "the bot's own invite")
        guest.join(room)
        wait_for(lambda: guest.heard(room, bot) == ["You are in. Write here to talk to ada."], 10, "the greeting")
        assert f"MATRIX_ALLOWED_USERS={owner.id},{guest.id}\n" in user.run("channels", "list", "ada").out
        assert bot.rooms == {room}
