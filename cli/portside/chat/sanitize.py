"""Removes secrets and host paths from a run's text, and escapes whatever a chat or an agent would act on."""

import re
import unicodedata

from portside.chat.truncate import MAX_LENGTH
from portside.parsing.token_patterns import TOKEN
from portside.redact import redact

# More than any chat shows. It bounds the work on a huge summary.
_MAX_INPUT = 2 * MAX_LENGTH
# Scripts and emoji need these. Other invisible characters could hide a word from the patterns below.
_NEEDED_INVISIBLE = re.compile(r"(?<=[^\x00-\x7f])[\u200c\u200d\U000e0020-\U000e007f]")
_UNUSUAL = re.compile(r"[^\n -~]")

# Secrets that are recognised by the text before them, whatever their format.
_LABELLED_SECRET = re.compile(r"(?<=Bearer )[\w.~+/=-]{12,}|-----BEGIN [\s\S]*", re.ASCII)
_URL_USERINFO = re.compile(r"(?<=://)[^\s/]*@")
_SECRET_PARAMETER = re.compile(r"(?i)([?&][\w-]{0,20}(?:token|key|secret|password|sig)=)[^\s&]+")

# Hermes attaches any file whose path it sees, and it reads a slash after any other character as the start of a path.
_URL = r"https?://(?:[^\s\"'`<>/]|(?<=[A-Za-z0-9/.])/)+|(?<![A-Za-z])(?!(?i:file):)[A-Za-z]{2,}://\S*"
_SLASH_WORD = r"/(?:runs|token|setprivacy|invite|newbot|v1)(?=[.,:;)`\"']*(?:\s|$))"
_ROOT = r"(?i:file):/|(?<![A-Za-z0-9])(?:~[\w.-]{0,32}/|\$\{?[A-Z_]{1,32}\}?/|\.{0,2}/(?=\S)|[A-Za-z]:[/\\])|\\\\"
# A path may hold spaces and full stops, so the rest of its line is dropped with it.
_PATH = re.compile(rf"(?P<kept>{_URL}|{_SLASH_WORD})|(?:{_ROOT}).*")
_PATH_POINTER = "(see the rest in a shell)"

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


def sanitize_summary(text: str) -> str:
    """Return an outcome or a reason as one line."""
    return " ".join(_escape_markup(_hide_paths(_scrub(text))).split())


def sanitize_remedy(text: str) -> str:
    """Return a next step with its line breaks, since each line may be a command."""
    text = _escape_markup(_hide_paths(_scrub(text)))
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


def _hide_paths(text: str) -> str:
    text = _PATH.sub(lambda match: match["kept"] or _PATH_POINTER, text)
    # Half a command is of no use, so an unclosed one goes with its path.
    return re.sub(rf"(?<!\S)`[^`\n]*(?={re.escape(_PATH_POINTER)})", "", text)


def _encode_link(link: re.Match[str]) -> str:
    """Percent-encode markup in a link, since a look-alike character would break the link."""
    return _MARK_IN_LINK.sub(lambda mark: f"%{ord(mark[0]):02X}", link[0])


def _escape_markup(text: str) -> str:
    text = _WEB_LINK.sub(_encode_link, _OTHER_LINK.sub("(link)", text)).translate(_LOOK_ALIKES)
    for pattern, harmless in _TRIGGERS:
        text = pattern.sub(harmless, text)
    return text
