"""The installed command in a pseudo-terminal, with a screen to read and a camera to point at it."""

import signal
import time

import pexpect
import pyte
import zxingcpp
from PIL import Image, ImageDraw

from portside.commands import BUG
from tests.support.harness.user import refuse_shared_cache

ENTER, DOWN, BACKSPACE, CTRL_C, CTRL_D = "\r", "\x1b[B", "\x7f", "\x03", "\x04"
# Each question turns paste markers on as it opens.
QUESTION_OPENS = "\x1b[?2004h"
# The colours of text and of the background.
THEMES = {"light": ("black", "white"), "dark": ("white", "black")}
# Whether a character inks the upper and the lower half of its cell.
HALVES = {"█": (True, True), "▀": (True, False), "▄": (False, True), " ": (False, False)}
CELL = 6


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def _find_codes(image):
    """Like many a phone, this reads no inverted code."""
    return zxingcpp.read_barcodes(image.convert("L"), formats=zxingcpp.BarcodeFormat.QRCode, try_invert=False)


def decode(image):
    """The text of the one QR code in a picture."""
    (code,) = _find_codes(image)
    return code.text


def decode_file(path):
    with Image.open(path) as image:
        return decode(image)


class Screen(pyte.Screen):
    def __init__(self, columns=80, lines=24):
        super().__init__(columns, lines)
        self.scrolled = []

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrolled.append(self.rows[0])
        super().index()

    @property
    def rows(self):
        return [[self.buffer[y][x] for x in range(self.columns)] for y in range(self.lines)]

    def photograph(self, theme):
        image = Image.new("RGB", (self.columns * CELL, self.lines * 2 * CELL))
        draw = ImageDraw.Draw(image)
        for y, row in enumerate(self.rows):
            for x, cell in enumerate(row):
                ink, paper = map(_colour, (cell.fg, cell.bg), THEMES[theme])
                for half, inked in enumerate(HALVES.get(cell.data, (False, False))):
                    left, top = x * CELL, (2 * y + half) * CELL
                    draw.rectangle((left, top, left + CELL, top + CELL), ink if inked else paper)
        return image

    def scan(self):
        """The text of the QR code in view, which must read the same on a light and on a dark theme."""
        (text,) = {decode(self.photograph(theme)) for theme in THEMES}
        return text


def _colour(name, default):
    return f"#{name}" if len(name) == 6 and set(name) <= set("0123456789abcdef") else default


def _text(rows):
    return "\n".join("".join(cell.data for cell in row).rstrip() for row in rows).rstrip()


def _heed_ctrl_c():
    """Tests that run as a background job would pass on its deafness to SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Terminal:
    """All that the command wrote is searched for a traceback and for the user's secrets, even if it was erased."""

    def __init__(self, user, *arguments, columns=80, lines=24, **variables):
        self.user = user
        self.screen = Screen(columns, lines)
        self.written = ""
        self._answered = 0
        self._stream = pyte.Stream(self.screen)
        program, *words = (*user.program, *map(str, arguments))
        environment = user.environment | {"TERM": "xterm-256color"} | {key: str(v) for key, v in variables.items()}
        refuse_shared_cache(arguments, environment)
        self._child = pexpect.spawn(
            program,
            words,
            env=environment,
            cwd=user.folder,
            dimensions=(lines, columns),
            encoding="utf-8",
            preexec_fn=_heed_ctrl_c,
        )
        self._child.delaybeforesend = None
        self.screen.write_process_input = self._child.send

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._child.close(force=True)

    @property
    def visible(self):
        return _text(self.screen.rows)

    @property
    def transcript(self):
        """What is in view, and what has scrolled out of it."""
        return _text(self.screen.scrolled + self.screen.rows)

    @property
    def prose(self):
        """The transcript without its line breaks."""
        return " ".join(self.transcript.split())

    def wait(self, condition, what, timeout=60):
        deadline, alive = time.monotonic() + timeout, True
        while not condition():
            assert alive and time.monotonic() < deadline, f"waited in vain for {what}:\n{self.transcript}"
            alive = self._read()

    def shows(self, text, timeout=60):
        self.wait(lambda: text in self.prose, repr(text), timeout)

    def asks(self, question):
        def is_open():
            asked = [line for line in self.visible.splitlines() if line.startswith("? ")]
            return self.written.count(QUESTION_OPENS) > self._answered and asked and question in asked[-1]

        self.wait(is_open, f"the question {question!r}")

    def type(self, keys):
        self._child.send(keys)

    def answer(self, question, keys=""):
        """Wait for the question, type the keys, and press Enter."""
        self.asks(question)
        self._answered = self.written.count(QUESTION_OPENS)
        self.type(keys + ENTER)

    def await_prompt(self):
        """Wait until `portside chat` takes the next message."""
        self.wait(
            lambda: self.written.count(QUESTION_OPENS) > self._answered and self.visible[-2:] == "\n>", "a prompt"
        )

    def send_message(self, keys):
        self.await_prompt()
        self._answered = self.written.count(QUESTION_OPENS)
        self.type(keys + ENTER)
        self.wait(lambda: self.visible[-2:] != "\n>" or self.written.count(QUESTION_OPENS) > self._answered, "an echo")

    def scan(self):
        """Wait until a QR code is in view, and return its text."""
        self.wait(lambda: _find_codes(self.screen.photograph("dark")), "a QR code")
        return self.screen.scan()

    def finish(self, code=0, timeout=120):
        self.wait(self._child.eof, "the command to end", timeout)
        self._child.close()
        assert "Traceback" not in self.written and BUG not in self.written, self.transcript
        assert not any(secret in self.written for secret in self.user.secrets()), "a secret was shown"
        assert self._child.exitstatus == code, f"it exited {self._child.exitstatus}:\n{self.transcript}"
        return self.prose

    def _read(self):
        """Take in what has come. False once the command has ended."""
        try:
            chunk = self._child.read_nonblocking(65536, timeout=0.1)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.written += chunk
        self._stream.feed(chunk)
        return True
