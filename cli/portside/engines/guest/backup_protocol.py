"""The stream in which the guest sends a home for a backup. Each record is a header, a path, a link's target, content.

It is not tar, because parsing a tar header in Python takes longer than reading a small file.
"""

import struct

# The kind, mode, mtime and content size, and the lengths of the path and of the link's target.
HEADER = struct.Struct("<cHqQHH")
# An unstable file was rewritten during every try, so its copy may mix two versions.
FILE, UNSTABLE_FILE, FOLDER, LINK, END = (bytes([kind]) for kind in b"fudle")


def pack_record(
    kind: bytes, path: bytes = b"", mode: int = 0, mtime: int = 0, size: int = 0, link: bytes = b""
) -> bytes:
    """Return a record up to its content."""
    return HEADER.pack(kind, mode, mtime, size, len(path), len(link)) + path + link
