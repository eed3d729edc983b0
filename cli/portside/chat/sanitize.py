"""Make a run's text fit for a chat: no secret, host path or exception, and nothing that a chat or an agent acts on."""

import re
import unicodedata
from collections.abc import Sequence

from portside.chat.host_paths import hide_paths
from portside.chat.truncate import MAX_LENGTH
from portside.parsing.token_patterns import TOKEN
from portside.redact import redact

# More than any chat shows. It bounds the work on a huge summary.
_MAX_INPUT = 2 * MAX_LENGTH
# Scripts and emoji need these. Other invisible characters could hide a word from the patterns below.
_NEEDED_INVISIBLE = re.compile(r"(?<=[^\x00-\x7f])[\u200c\u200d\U000e0020-\U000e007f]")
_UNUSUAL = re.compile(r"[^\n -~]")

# Whatever their shape, these are better left out of a chat.
_LABELLED_SECRET = re.compile(r"(?<=Bearer )[\w.~+/=-]{12,}|-----BEGIN [\s\S]*", re.ASCII)
_URL_USERINFO = re.compile(r"(?<=://)[^\s/]*@")
_SECRET_PARAMETER = re.compile(r"(?i)([?&][\w-]{0,20}(?:token|key|secret|password|sig)=)[^\s&]+")

_TRACEBACK = re.compile(r"Traceback \(most recent call[\s\S]*")
_CLASS = r"(?:[\w.]*(?:Error|Exception)|(?:\w+\.)+[A-Z][a-z]\w*(?=[:(]))\b"
_NAMED_CLASS = re.compile(rf" \({_CLASS}\)")
_EXCEPTION = re.compile(
    rf"(?<![\w.])(?:(?:[\w.]+(?:Error|Exception)\b|{_CLASS}[:(]|Error \[)|\[(?:Errno|WinError|SSL)\b"
    r"|E(?:CONN[A-Z]+|NOENT|ACCES|PERM|NOSPC|NOTFOUND|TIMEDOUT|ADDRINUSE|PIPE|AI_AGAIN)\b"
    r"|File \"[^\"\n]*\", line \d|at \S+ \(\S+:\d+:\d+\)).*"
)
# Where our own messages go on in another program's words.
_QUOTED_OUTPUT = (
    (re.compile(r" It says: .*"), ""),
    (re.compile(r": the agent says .*"), "."),
    (re.compile(r"(did not connect in \d+ seconds\.|The supervisor of \S+ did not start\.) .*"), r"\1"),
    (re.compile(r"(Could not copy the agent's files|cannot make a sandbox here|cannot be read): .*"), r"\1."),
    (re.compile(r"(Cannot use \(path\)): .*?(\. Nothing was changed|$)", re.MULTILINE), r"\1\2"),
    (re.compile(r"(is damaged|refused the change|TLS to \S+ failed|the database \(path\)) \(.*\)"), r"\1"),
)
_INDENTED = re.compile(r"\n[ ].*")
# Marks where something was taken out, until the sentence before it is closed.
_GAP = "\0"

# Inside a word, as in a variable's name, an underscore starts no emphasis.
_LOOSE_UNDERSCORE = r"(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])"
_OTHER_LINK = re.compile(r"(?i)(?<![a-z])(?!https?://)[a-z]+://\S*|https?://matrix\.to/\S*|\bmatrix:[a-z]+/\S*")
_WEB_LINK = re.compile(r"https?://\S+")
_MARK_IN_LINK = re.compile(rf"[*~|@]|{_LOOSE_UNDERSCORE}")
# Look-alikes that no normalisation turns back.
_LOOK_ALIKES = str.maketrans(
    {"`": '"', "[": "(", "]": ")", "<": "\u2039", "*": "\u2217", "~": "\u223c", "|": "\u00a6", "\\": "\u2216"}
)
_TRIGGERS = (
    # The one handle that our remedies name.
    (re.compile(r"(?<=\w)[@\uff20\ufe6b]|[@\uff20\ufe6b](?!BotFather\b)"), "(at)"),
    (re.compile(r"(?i)(NO(?=_REPLY)|HEARTBEAT(?=_OK))_"), r"\1-"),
    (re.compile(r"(?i)(MEDIA):"), r"\1 :"),
    (re.compile(_LOOSE_UNDERSCORE), "\u02cd"),
    (re.compile(r"&(?=#|\w{1,32};)"), "& "),
)
# Headings, quotes, lists and rules.
_BLOCK_MARKS = re.compile(r"^(?:[#> ]|[-+](?= )|\d+[.)](?= |$))*(?:[-+=: ]+$)?")


def sanitize_summary(text: str, private: Sequence[str] = ()) -> str:
    """An outcome or a cause, as one line. Its indented lines are quotes from a log."""
    text = _strip_exceptions(_INDENTED.sub(_GAP, _scrub(text)))
    text = hide_paths(text, private, remedy=False)
    for pattern, kept in _QUOTED_OUTPUT:
        text = pattern.sub(kept, text)
    return " ".join(_escape_markup(text).split())


def sanitize_remedy(text: str, private: Sequence[str] = ()) -> str:
    """A next step. Its lines stay, since each may be a command."""
    text = _escape_markup(hide_paths(_strip_exceptions(_scrub(text)), private, remedy=True))
    first, *rest = [" ".join(line.split()) for line in text.split("\n")]
    return "\n".join(filter(None, [first, *(_BLOCK_MARKS.sub("", line) for line in rest)]))


def _scrub(text: str) -> str:
    text = redact(text)
    cut = "…" if len(text) > _MAX_INPUT else ""
    text = text[:_MAX_INPUT]
    if cut:
        # The first half of a token would not be recognised.
        text = text[:-200] + re.sub(r"[!-~]*\Z", "", text[-200:])
    text = redact(_UNUSUAL.sub(_replace_invisible, text)).strip()
    text = _SECRET_PARAMETER.sub(r"\1(secret)", _URL_USERINFO.sub("", text))
    return TOKEN.sub("(secret)", _LABELLED_SECRET.sub("(secret)", text)) + cut


def _replace_invisible(match: re.Match[str]) -> str:
    character = match[0]
    if character.isspace() or "\u2500" <= character <= "\u259f":
        return " "
    hidden = unicodedata.category(character) in ("Cc", "Cf", "Cs")
    return "" if hidden and not _NEEDED_INVISIBLE.match(match.string, match.start()) else character


def _strip_exceptions(text: str) -> str:
    *broken, last = _EXCEPTION.sub(_GAP, _NAMED_CLASS.sub("", _TRACEBACK.sub(_GAP, text))).split(_GAP)
    parts = [part.rstrip(" \n:;,(") for part in broken]
    return "".join(part if part.endswith((".", "!", "?")) else f"{part}." for part in parts if part) + last


def _encode_link(link: re.Match[str]) -> str:
    """A look-alike would break the link."""
    return _MARK_IN_LINK.sub(lambda mark: f"%{ord(mark[0]):02X}", link[0])


def _escape_markup(text: str) -> str:
    text = _WEB_LINK.sub(_encode_link, _OTHER_LINK.sub("(link)", text)).translate(_LOOK_ALIKES)
    for pattern, harmless in _TRIGGERS:
        text = pattern.sub(harmless, text)
    return text
