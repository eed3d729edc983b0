import socket

from portside.engines import remote
from portside.engines.guest.frames import EXIT, OUTPUT, Wire
from portside.spec import Outcome


def test_a_command_that_ends_before_its_input_is_closed_is_still_heard():
    outside, inside = socket.socketpair()

    class Overtaken(Wire):
        def send(self, kind, payload):
            super().send(kind, payload)
            with inside:
                guest = Wire(inside)
                guest.receive()
                guest.send(OUTPUT, b"well")
                guest.send(EXIT, b"0")

    with outside:
        assert remote.capture(Overtaken(outside), ["true"], 5) == Outcome(0, "well", "")
