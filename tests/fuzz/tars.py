"""Tar streams for the targets that read one."""

import tarfile

BLOCK = tarfile.BLOCKSIZE
END = bytes(2 * BLOCK)


def pack(members, form=tarfile.PAX_FORMAT):
    return b"".join(entry.tobuf(form) + content + bytes(-len(content) % BLOCK) for entry, content in members)


def with_checksums(data):
    """Otherwise no change to a header would get past its checksum."""
    blocks = (data[at : at + BLOCK] for at in range(0, len(data), BLOCK))
    return b"".join(_sign(block) if block[257:262] == b"ustar" else block for block in blocks)


def _sign(block):
    return block[:148] + b"%06o\0 " % (sum(block[:148] + block[156:]) + 256) + block[156:]
