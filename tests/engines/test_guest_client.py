import socket

from portside.engines import guest_client
from portside.engines.guest.frames import EXIT, STDOUT, FramedSocket
from portside.spec import CommandResult


def test_a_command_that_ends_before_its_input_is_closed_still_gives_its_result():
    outside, inside = socket.socketpair()

    class Overtaken(FramedSocket):
        def send(self, kind, payload):
            super().send(kind, payload)
            with inside:
                guest = FramedSocket(inside)
                guest.receive()
                guest.send(STDOUT, b"well")
                guest.send(EXIT, b"0")

    with outside:
        assert guest_client.capture(Overtaken(outside), ["true"], 5) == CommandResult(0, "well", "")
