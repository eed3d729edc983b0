import re
import stat

import pyte
import pytest

from portside.commands.ui.qr import QrDisplay, render
from portside.errors import UsageError
from tests.support.harness.terminal import Screen, decode_file

LINK = "https://t.me/a_bot?start=0123456789abcdef"
LONGEST_LINK = f"https://t.me/{'a' * 29}bot?start=0123456789abcdef"


@pytest.mark.parametrize(
    ("text", "columns", "lines"), [(LINK, 80, 21), (LONGEST_LINK, 80, 21), (LINK, 35, 17), ("2@" + "x" * 240, 80, 40)]
)
def test_a_drawing_fits_and_reads_back_on_both_themes(text, columns, lines):
    screen = Screen(columns, lines)
    pyte.Stream(screen).feed("\r\n".join(render(text, columns, lines)))
    assert not screen.scrolled
    assert screen.scan() == text


@pytest.mark.parametrize(("columns", "lines"), [(34, 40), (80, 16)])
def test_a_code_is_never_drawn_cut_off(columns, lines):
    assert render(LINK, columns, lines) is None


def test_the_file_is_private_and_follows_each_new_code(tmp_path):
    file, said = tmp_path / "code.png", []
    with QrDisplay(said.append, "Scan this.", file, draw=False) as display:
        for text in (LINK, LONGEST_LINK):
            display.show(text)
            assert decode_file(file) == text
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "The code has expired. Here is a new one." in said


@pytest.mark.parametrize("name", ["no-such-folder/code.png", "."])
def test_a_file_that_cannot_be_written_is_named(tmp_path, name):
    with pytest.raises(UsageError, match=re.escape(f"Cannot write the code. {tmp_path / name}:")):
        QrDisplay(print, "Scan this.", tmp_path / name, draw=False).show(LINK)
