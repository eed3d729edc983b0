"""Find the host's paths in a sentence. They may hold spaces, so their ends have to be guessed."""

import re
from collections.abc import Sequence

_HIDDEN = "(path)"
# Hermes takes a slash after any other character for the start of a file to attach.
_URL = r"https?://(?:[^\s\"'`<>/]|(?<=[A-Za-z0-9/.])/)+"
_ROOT = r"(?:(?i:file):/|(?<![A-Za-z0-9])(?:~[\w.-]{0,32}/|\$\{?[A-Z_]{1,32}\}?/|\.{0,2}/(?=\S)|[A-Za-z]:[/\\])|\\\\)"
_START = re.compile(rf"(?P<url>{_URL}|(?<![A-Za-z])(?!(?i:file):)[A-Za-z]{{2,}}://\S*)|{_ROOT}")
# What our remedies say that only looks like a path, or is the same on every host.
_SAFE_PATHS = re.compile(
    r"(?:/(?:runs|token|setprivacy|invite|newbot|v1)"
    r"|/(?:usr/share/apparmor/extra-profiles|etc/apparmor\.d)/(?:bwrap-userns-restrict)?)(?=[.,:;)`\"']*(?:\s|$))"
)
_WORD = re.compile(r"\S*")
_NEXT_WORD = re.compile(r" +(\S+)")
_CLOSERS = ".,:;!?)`\"'"
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{0,6}$")
_MAX_WORDS = 6
# How our sentences go on after a path.
_STOP_WORDS = re.compile(
    r"(?:is|are|was|were|has|have|had|does|did|can|cannot|could|will|would|may|and|or|but|so|to|in|into|on|at|as|by"
    r"|for|from|with|that|which|holds|exists|belongs|lacks|names|needs|failed)$|[-(]"
)


def hide_paths(text: str, private: Sequence[str], *, remedy: bool) -> str:
    """`private` are folders known by name. In doubt a word goes with the path, unless it is a remedy's."""
    for folder in sorted(private, key=len, reverse=True):
        if folder.strip("/"):
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(folder.rstrip('/'))}(?![\w-])", "/folder", text)
    parts, at = [], 0
    while found := _START.search(text, at):
        start = found.start()
        if kept := found if found["url"] else _SAFE_PATHS.match(text, start):
            parts.append(text[at : kept.end()])
            at = kept.end()
        else:
            parts += [text[at:start], _HIDDEN]
            at = max(_find_path_end(text, start, remedy), found.end())
    return "".join(parts) + text[at:]


def _find_path_end(text: str, start: int, remedy: bool) -> int:
    if start and (quote := text[start - 1]) in "\"'`":
        closed = re.compile(rf"[^\n]{{1,300}}?(?={quote}(?![\w/]))").match(text, start)
        if closed:
            return closed.end()
    first = _WORD.match(text, start)
    assert first
    end = at = first.end()
    word, words, adjacent = first[0], 0, True
    while words < _MAX_WORDS and word[-1] not in ".:;`" and (following := _NEXT_WORD.match(text, at)):
        adjacent = adjacent and word[-1] not in _CLOSERS
        word, at, words = following[1], following.end(), words + 1
        if word[0] in "`\"'" or word.startswith("--") or _START.match(word):
            break
        bare = word.rstrip(_CLOSERS)
        adjacent = adjacent and not _STOP_WORDS.match(bare) and not (remedy and bare.islower())
        if "/" in word or "\\" in word:
            end, words, adjacent = at, 0, True
        elif adjacent or (words <= 2 and _FILE_NAME.search(bare)):
            end = at
    return start + len(text[start:end].rstrip(_CLOSERS))
