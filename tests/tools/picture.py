"""Draws docs/onboard.svg from the screen of a real onboarding. `scripts/picture` runs this."""

import re
from html import escape
from itertools import groupby

from tests.support.harness.terminal import HALVES, Terminal, pasted
from tests.support.harness.user import ROOT
from tests.support.harness.world import OWNER
from tests.tools.demo import temporary_world

WIDTH, HEIGHT, MARGIN = 8, 16, 16
PAPER, INK = "#1c2128", "#d5dbe3"
COLOURS = {"default": INK, "green": "#6bc46d", "cyan": "#56d4dd", "brown": "#daaa3f", "red": "#f47067"}
FONTS = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"


def onboarding_screen(world):
    with Terminal(world.user, "onboard", "--no-autostart") as terminal:
        terminal.wait(lambda: re.search(r"\? (Agent|Name)", terminal.prose), "the first question")
        if "? Agent" in terminal.prose:
            terminal.answer("Agent")
        terminal.answer("Name of the sandbox")
        terminal.answer("Model provider")
        terminal.answer("OpenAI key", pasted(world.model.key))
        terminal.answer("Model")
        terminal.answer("Where will you talk to it?")
        terminal.answer("Telegram bot token", pasted(world.bot.token))
        terminal.shows("?start=")
        world.bot.say(OWNER, "/start " + terminal.scan().partition("?start=")[2])
        terminal.wait(lambda: re.search("Another channel|May it browse", terminal.prose), "the end of enrolment", 300)
        if "Another channel" in terminal.prose:
            terminal.answer("Another channel")
        terminal.answer("May it browse the web?")
        said = terminal.finish(timeout=300)
    assert str(world.user.folder) not in said
    return (terminal.screen.scrolled + terminal.screen.rows)[: len(terminal.transcript.splitlines())]


def text(words, column, line, colour=INK, bold=False):
    weight = ' font-weight="bold"' if bold else ""
    place = f'x="{column * WIDTH}" y="{line * HEIGHT + 12}" textLength="{len(words) * WIDTH}"'
    return f'<text {place} fill="{colour}"{weight}>{escape(words).replace(" ", "&#160;")}</text>'


def blocks(cells, column, line):
    """Shapes, since a font would leave gaps in the code."""
    left, top = column * WIDTH, line * HEIGHT
    yield f'<rect x="{left}" y="{top}" width="{len(cells) * WIDTH}" height="{HEIGHT}" fill="#{cells[0].bg}"/>'
    squares = "".join(
        f"M{left + index * WIDTH} {top + half * WIDTH}h{WIDTH}v{WIDTH}h-{WIDTH}z"
        for index, cell in enumerate(cells)
        for half, inked in enumerate(HALVES[cell.data])
        if inked
    )
    yield f'<path d="{squares}" fill="#{cells[0].fg}"/>'


def shapes(rows):
    yield text("$ portside onboard", 0, 0, bold=True)
    for line, row in enumerate(rows, 1):
        for (ink, paper, bold), run in groupby(enumerate(row), lambda at: (at[1].fg, at[1].bg, at[1].bold)):
            (column, *_), cells = zip(*run, strict=True)
            words = "".join(cell.data for cell in cells)
            if paper != "default":
                yield from blocks(cells, column, line)
            elif words.strip():
                indent = len(words) - len(words.lstrip())
                yield text(words.strip(), column + indent, line, COLOURS.get(ink, f"#{ink}"), bold)


def svg(rows):
    width, height = len(rows[0]) * WIDTH + 2 * MARGIN, (len(rows) + 1) * HEIGHT + 2 * MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        "<title>portside onboard, with stand-ins for Telegram and the model</title>",
        f'<rect width="{width}" height="{height}" rx="8" fill="{PAPER}"/>',
        f'<g transform="translate({MARGIN} {MARGIN})" font-family="{FONTS}" font-size="13.3" '
        'shape-rendering="crispEdges">',
        *shapes(rows),
        "</g></svg>\n",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    with temporary_world() as world:
        (ROOT / "docs" / "onboard.svg").write_text(svg(onboarding_screen(world)), encoding="utf-8")
