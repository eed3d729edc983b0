"""Finds a field in a protobuf message whose schema Portside does not have."""

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MAX_VARINT_BYTES = 10


def find_field(message: bytes, number: int) -> slice | None:
    """Return where a top-level bytes field lies, or None if it is absent or the message is malformed."""
    found, position = None, 0
    try:
        while position < len(message):
            key, position = _read_varint(message, position)
            if key & 7 == _VARINT:
                _, position = _read_varint(message, position)
            elif key & 7 == _LENGTH_DELIMITED:
                size, start = _read_varint(message, position)
                position = start + size
                # In protobuf, a field's last value counts.
                found = slice(start, position) if key >> 3 == number else found
            else:
                position += _FIXED_SIZES[key & 7]
    except (KeyError, ValueError):
        return None
    return found if position == len(message) else None


def _read_varint(message: bytes, start: int) -> tuple[int, int]:
    """Return the number, and the position after it."""
    value = 0
    for index, byte in enumerate(message[start : start + _MAX_VARINT_BYTES]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, start + index + 1
    raise ValueError("The varint has no end.")
