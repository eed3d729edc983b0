"""The guest: code that runs inside a sandbox, where it can import only the standard library.

An image keeps the guest of the release that built it until its next rebuild. So the names of the programs (entry,
session, furnish, state, transfer, init, backup), their arguments and their frames are a wire format, which does not
change. tests/golden pins it. In that format, `order` is the guest config and `door` is the exec socket.
"""
