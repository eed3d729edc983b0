"""JSON, JSON5 and YAML text: it is refused in our own words, or gives what can be stored and printed."""

import json

from portside.parsing.documents import ParseError, parse_json, parse_json5, parse_yaml

SEEDS = [
    rb'{"a": [1, -2.5e3, null, true, "\ud83d\ude00 \ud800 \\ud800"], "b": {}}',
    b"// mine\n{a: [0x1f, +.5, Infinity,], /* b */ 'c': 'd\\\ne',}",
    b"%YAML 1.1\n---\na: &a {b: [1:30, 0o7, 0b1, 2026-01-02, ~]}\nc:\n  <<: *a\n  ? d\n  : |\n    e\n",
    b"- !!bool yes\n- !!int 1\n- !!timestamp 2026-01-02 03:04:05\n- !!set {a}\n- !!binary YQ==\n- !!omap [a: 1]\n",
]


def feed(data):
    text = data.decode(errors="replace")
    for parse in (parse_json, parse_json5, parse_yaml):
        try:
            document = parse(text)
        except ParseError as refusal:
            assert refusal.remedy
            continue
        json.dumps(document, ensure_ascii=False, default=str, skipkeys=True).encode()
