"""A frame that Portside has the proxy send over the agent's WebSocket, and what came of it."""

from dataclasses import dataclass, field

# How long the proxy waits for an agent that is connecting, and then for the provider's answer.
CONNECT_SECONDS = 10.0
ANSWER_SECONDS = 15.0
# How long the host waits for the proxy.
TIMEOUT = CONNECT_SECONDS + ANSWER_SECONDS + 5


@dataclass(frozen=True)
class FrameRequest:
    # The channel whose socket carries it.
    owner: str
    frame: str = field(repr=False)
    # A random text in the frame, which the provider's answer repeats.
    id: str


@dataclass(frozen=True)
class FrameReply:
    # False if the agent has no socket, so that nothing went out. A program of an older release answers with that too.
    sent: bool = False
    # Empty if none came.
    answer: str = ""
