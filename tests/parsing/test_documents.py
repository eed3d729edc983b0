import json

import pyjson5
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from portside.parsing.documents import ParseError, ParseLimitError, parse_env, parse_json, parse_json5, parse_yaml
from portside.plan.types import hash_text

DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)
PARSERS = pytest.mark.parametrize(
    "parse", [parse_json, lambda text: parse_json5(f"// a\n{text}"), parse_yaml], ids=["json", "json5", "yaml"]
)


@settings(max_examples=50)
@given(DOCUMENTS)
def test_a_document_reads_as_it_was_written(document):
    assert parse_json(json.dumps(document)) == document
    assert parse_json5(f"/**/{json.dumps(document)}") == parse_json5(pyjson5.encode(document)) == document
    assert parse_yaml(yaml.safe_dump(document)) == document


@PARSERS
def test_64_levels_are_read_and_65_are_not(parse):
    text = "[" * 64 + "1" + "]" * 64
    assert parse(text) == json.loads(text)
    for deeper in (f"[{text}]", "[" * 100_000):
        with pytest.raises(ParseLimitError, match="64 levels"):
            parse(deeper)


@PARSERS
def test_a_number_that_could_not_be_printed_is_refused(parse):
    assert parse("9" * 1000) == 10**1000 - 1
    with pytest.raises(ParseLimitError, match="1,000 digits"):
        parse("9" * 1001)


@pytest.mark.parametrize("comment", ["", "// a\n"])
def test_half_a_character_is_replaced_and_a_whole_one_is_kept(comment):
    assert parse_json5(comment + r'{"\ud800": "\ud83d\ude00 \uDC00 \\ud800"}') == {
        "\ufffd": "\U0001f600 \ufffd \\ud800"
    }


def test_a_variable_that_is_not_utf_8_has_a_hash():
    assert hash_text("a\udcff") != hash_text("a\udcfe")


@pytest.mark.parametrize(
    ("parse", "text", "reason"),
    [
        (parse_json, '{"a":\n canary}', "line 2, column 2"),
        (parse_json5, "{a: 1,\n b: 2 canary}", "line 2, column 7"),
        (parse_json5, "{a: 1}\n canary", "line 2, column 2"),
        (parse_json5, "{a:\n 'canary", "line 2, column 2"),
        (parse_json5, "{a: {\n canary: 1}", "line 2, column 12"),
        (parse_yaml, "a: 1\nb: canary\x07", "line 2, column 10"),
        (parse_yaml, "a: *canary", "line 1, column 4"),
        *(
            (parse_yaml, f"a: {value}", "an invalid date or tagged value")
            for value in ("2026-02-30", "!!bool canary", "!!timestamp canary", "!!int ''")
        ),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_a_syntax_error_gives_its_position_and_quotes_nothing(parse, text, reason):
    with pytest.raises(ParseError, match=reason) as refusal:
        parse(text)
    assert "canary" not in refusal.value.to_usage_error("It").text


def test_aliases_and_merges_are_written_out():
    assert parse_yaml("a: &a {b: 1}\nc: {<<: *a, d: *a}") == {"a": {"b": 1}, "c": {"b": 1, "d": {"b": 1}}}


@pytest.mark.parametrize(
    ("parse", "text", "limit"),
    [
        (parse_json5, "[" + "0," * 200_000 + "]", "200,000 values"),
        (parse_yaml, "a: &a [*a]", "64 levels"),
        (parse_yaml, f"a: &a {'x' * 70_000}\nb: [{'*a,' * 1000}]", "64 MiB"),
        (lambda text: list(parse_env(text)), "A=1\n" * 300_000, "1 MiB"),
    ],
    ids=["values", "circle", "long aliases", "env"],
)
def test_a_limit_is_named(parse, text, limit):
    with pytest.raises(ParseLimitError, match=limit):
        parse(text)
