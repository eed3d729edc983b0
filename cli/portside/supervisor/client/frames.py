"""Has a sandbox's proxy send a frame over the agent's WebSocket, on any engine."""

from contextlib import closing

from portside.domain.frames import TIMEOUT, FrameReply, FrameRequest
from portside.domain.sandbox import Sandbox
from portside.egress.control_client import ProxyControlClient
from portside.errors import Failure
from portside.services import Services
from portside.supervisor import protocol


def send_frame(services: Services, sandbox: Sandbox, request: FrameRequest) -> FrameReply:
    if not sandbox.outlives_supervisor:
        return protocol.send_frame(services.folder(sandbox), request)
    try:
        connection = services.engine(sandbox).connect_proxy_control(sandbox.instance)
    except (Failure, OSError):
        connection = None
    if connection is None:
        return FrameReply(sent=False)
    with closing(ProxyControlClient(connection, TIMEOUT)) as client:
        try:
            return client.send_frame(request)
        except ConnectionError:
            # The frame may have gone out.
            return FrameReply(sent=True)
