"""Draws QR codes in the terminal where they fit, and otherwise writes them to a private PNG."""

import io
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Self

import click
import qrcode
from qrcode.constants import ERROR_CORRECT_L
from qrcode.image.pure import PyPNGImage

from portside.commands.ui.screen import is_dumb
from portside.errors import UsageError
from portside.files import write_private

# Fixed white on fixed black, so that no theme can invert the code or tint it.
_COLOURS, _RESET = "\x1b[38;5;231;48;5;16m", "\x1b[0m"
_BLOCKS = {(False, False): "█", (False, True): "▀", (True, False): "▄", (True, True): " "}
_TEXT_LINES, _MIN_TEXT_LINES = 3, 2


def _build_code(text: str, border: int) -> qrcode.QRCode[PyPNGImage]:
    code = qrcode.QRCode(error_correction=ERROR_CORRECT_L, border=border, box_size=8, image_factory=PyPNGImage)
    code.add_data(text)
    return code


def render(text: str, columns: int, lines: int) -> list[str] | None:
    """Draw two rows of modules per line, with the widest margin that fits. Return None if none fits."""
    for border in (4, 3, 2):
        dark = _build_code(text, border).get_matrix()
        rows = [*dark, [False] * len(dark)]
        pairs = list(zip(rows[::2], rows[1::2], strict=False))
        if len(dark) + 2 <= columns and len(pairs) <= lines:
            drawn = ("".join(_BLOCKS[cell] for cell in zip(*pair, strict=True)) for pair in pairs)
            return [f"  {_COLOURS}{line}{_RESET}" for line in drawn]
    return None


def _save_png(text: str, file: Path) -> None:
    remedy = "Give --qr-file the name of a PNG file, in a folder that you can write to."
    picture = io.BytesIO()
    _build_code(text, 4).make_image().save(picture)
    try:
        if file.exists() and not file.is_file():
            raise UsageError("Cannot write the code.", remedy, detail=f"{file}: it is not a plain file.")
        write_private(file, picture.getvalue())
    except OSError as error:
        raise UsageError("Cannot write the code.", remedy, detail=f"{file}: {error.strerror}.") from None


class QrDisplay:
    def __init__(self, say: Callable[[str], None], caption: str, file: Path | None, *, draw: bool) -> None:
        self._say, self._caption, self._file = say, caption, file
        self._can_draw = draw and not is_dumb() and "utf" in (sys.stderr.encoding or "").lower()
        self._temp_dir: Path | None = None
        self._shown = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._temp_dir:
            shutil.rmtree(self._temp_dir, ignore_errors=True)

    def show(self, text: str) -> None:
        size, can_draw = shutil.get_terminal_size(), self._can_draw
        room = size.lines - _TEXT_LINES - (len(text) + 2) // size.columns - (self._file is not None)
        lines = render(text, size.columns, room) if can_draw else None
        # If only the code and its caption fit, the link goes above them, where it may scroll away.
        tight = render(text, size.columns, size.lines - _MIN_TEXT_LINES) if can_draw and not lines else None
        if tight:
            self._show_fallback(text)
        self._say("The code has expired. Here is a new one." if self._shown else self._caption)
        self._shown = True
        if lines := lines or tight:
            click.echo("\n".join(lines), err=True, color=True)
        elif self._file is None:
            self._temp_dir = Path(tempfile.mkdtemp(prefix="portside-"))
            self._file = self._temp_dir / "code.png"
        if not tight:
            self._show_fallback(text)

    def _show_fallback(self, text: str) -> None:
        if self._file:
            _save_png(text, self._file)
            reason = "It does not fit here" if self._can_draw else "This terminal cannot draw it"
            self._say(f"{reason}, so the code is in {self._file}" if self._temp_dir else f"The code is in {self._file}")
        self._say(text)
