"""Telegram's rules for text: the entities that it adds, and the markup that it accepts."""

import html
import re

TAGS = {"a", "b", "blockquote", "code", "del", "em", "i", "ins", "pre", "s", "span", "strike", "strong", "u"}
TAGS |= {"tg-emoji", "tg-spoiler", "tg-time"}
ENTITIES = re.compile(r"(?<![\w/])(?:(?P<bot_command>/\w{1,64}(?:@\w+)?)(?![\w/])|(?P<mention>@\w{4,32}))", re.ASCII)
MARKDOWN = re.compile(
    r"\\(?P<escaped>.)|```(?:\w*\n)?(?P<block>(?:\\.|[^\\])*?)```|`(?P<code>(?:\\.|[^\\`])*)`"
    r"|\[(?P<label>(?:\\.|[^\\\]])*)\]\((?:\\.|[^\\)])*\)|(?P<style>\|\||__|[*_~])|(?P<quote>^>)"
    r"|(?P<reserved>[][()`>#+=|{}.!-])",
    re.DOTALL | re.MULTILINE,
)


def entities(text):
    def units(part):
        return len(part.encode("utf-16-le")) // 2

    return [
        {"type": found.lastgroup, "offset": units(text[: found.start()]), "length": units(found[0])}
        for found in ENTITIES.finditer(text)
    ]


def plain_text(text, parse_mode):
    """What the reader sees. Raises ValueError with Telegram's description of bad markup."""
    readers = {"": str, "html": _from_html, "markdownv2": _from_markdown, "markdown": _from_old_markdown}
    reader = readers.get((parse_mode or "").lower())
    if reader is None:
        raise ValueError("unsupported parse_mode")
    try:
        return reader(text)
    except ValueError as error:
        raise ValueError(f"can't parse entities: {error}") from None


def _from_html(text):
    opened = []

    def drop(tag):
        closing, name = tag[1], tag[2].lower()
        where = f"at byte offset {len(text[: tag.start()].encode())}"
        if not closing and name not in TAGS:
            raise ValueError(f'Unsupported start tag "{name}" {where}')
        if not tag[3]:
            raise ValueError(f"Unclosed {'end' if closing else 'start'} tag {where}")
        if not closing:
            opened.append(name)
        elif not opened:
            raise ValueError(f"Unexpected end tag {where}")
        elif (expected := opened.pop()) != name:
            raise ValueError(f'Unmatched end tag {where}, expected "</{expected}>", found "</{name}>"')
        return ""

    plain = re.sub(r"<(/?)([^\s>]*)[^>]*(>?)", drop, text)
    if opened:
        raise ValueError(f'Can\'t find end tag corresponding to start tag "{opened[-1]}"')
    return re.sub(r"&(?:lt|gt|amp|quot|#\d+|#x[0-9a-fA-F]+);", lambda found: html.unescape(found[0]), plain)


def _from_markdown(text):
    opened = set()

    def drop(found):
        kind, value = found.lastgroup, found[found.lastgroup]
        if kind == "reserved":
            raise ValueError(f"Character '{value}' is reserved and must be escaped with the preceding '\\'")
        if kind == "style":
            opened.symmetric_difference_update({value})
        return "" if kind in ("style", "quote") else re.sub(r"\\(.)", r"\1", value)

    plain = MARKDOWN.sub(drop, text)
    if opened:
        raise ValueError("Can't find end of the entity")
    return plain


def _from_old_markdown(text):
    def drop(found):
        if found[4]:
            raise ValueError(f"Can't find end of the entity starting at byte offset {found.start()}")
        return found[1] or found[3]

    return re.sub(r"\\([*_`\[])|(```|[*_`])(.*?)\2|([*_`])", drop, text, flags=re.DOTALL)
