"""What the stand-in model answers, whatever the wire format."""

import json
import re
from dataclasses import dataclass, field

from tests.support.standins.service import random_text

DIRECTIVE = re.compile(r"(?<![\w-])(run|tool|recall|say): +(\S.*)")
RECALLS = re.compile(r"recall: +\S+|recalled \S+: no")
# OpenClaw's additions to the user's messages. The first quotes old directives, which must not run again.
AGENT_CONTEXT = re.compile(
    r"(?s:<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>.*?<<<END_OPENCLAW_INTERNAL_CONTEXT>>>)|^Runtime: agent=.*", re.MULTILINE
)
SHELL_TOOLS = ("exec", "terminal")


@dataclass(frozen=True)
class Turn:
    role: str  # system, user, assistant (an answer), call (of a tool) or tool (its result)
    text: str = ""


@dataclass(frozen=True)
class Reply:
    text: str = ""
    tool: str | None = None
    arguments: dict | None = None
    id: str = field(default_factory=lambda: random_text(24))

    @property
    def pieces(self):
        """The text or the call's arguments, cut in two as a stream would cut them."""
        whole = json.dumps(self.arguments) if self.tool else self.text
        return [whole[: len(whole) // 2], whole[len(whole) // 2 :]]


def reply_to(turns, tools):
    turns = [Turn("user", AGENT_CONTEXT.sub("", turn.text)) if turn.role == "user" else turn for turn in turns]
    start = max((index + 1 for index, turn in enumerate(turns) if turn.role == "assistant"), default=0)
    earlier, current = turns[:start], turns[start:]
    directives = [
        (index, *found)
        for index, turn in enumerate(current)
        if turn.role == "user"
        for found in DIRECTIVE.findall(turn.text)
    ]
    if not directives:
        return Reply(f"I am a stand-in model, not a real one. You wrote: {_last_line(current)}")
    index, verb, rest = directives[-1]
    rest = rest.strip()
    if verb == "say":
        return Reply(f"echo: {rest}")
    if verb == "recall":
        word = rest.split()[0]
        # Having been asked for the word before is no memory of it.
        known = any(word in RECALLS.sub("", turn.text) for turn in earlier if turn.role != "system")
        return Reply(f"recalled {word}: {'yes' if known else 'no'}")
    if results := [turn.text for turn in current[index:] if turn.role == "tool"]:
        return Reply(f"{'ran' if verb == 'run' else 'tool said'}: {results[-1]}")
    return _call(verb, rest, tools)


def _call(verb, rest, tools):
    if verb == "run":
        name, arguments = next((name for name in SHELL_TOOLS if name in tools), "shell"), {"command": rest}
    else:
        name, _, text = rest.partition(" ")
        try:
            arguments = json.loads(text or "{}")
        except ValueError:
            return Reply(f"The arguments for {name} are not JSON.")
    if name not in tools:
        return Reply(f"No {name} tool was offered, only: {', '.join(tools) or 'none'}")
    return Reply(tool=name, arguments=arguments)


def _last_line(turns):
    # Agents put their envelope before the person's words, and their own context in later messages.
    written = next((turn.text.strip() for turn in turns if turn.role == "user" and turn.text.strip()), "nothing")
    return re.sub(r"^\[[^\]]*\d\d:\d\d[^\]]*\] *", "", written.splitlines()[-1])[:200]
