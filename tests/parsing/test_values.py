import pytest

from portside import channels
from portside.errors import UsageError
from portside.parsing.values import clean_host, clean_url, clean_value

INPUTS = {item.id: item for item in channels.get_manifest("telegram").inputs}


@pytest.mark.parametrize(
    "raw",
    [
        "42,43",
        "42;43",
        "42 43",
        " 42 ,, 43, 42,",
        "42\r\n43\r\n",
        '["42", "43"]',
        "\ufeff42\u00a043",
        "\uff142\uff0c43",
    ],
)
def test_id_lists_take_any_ordinary_separator(raw):
    assert clean_value(INPUTS["allowedIds"], raw) == "42,43"


@pytest.mark.parametrize(("raw", "stored"), [("9007199254740993", "9007199254740993"), ("*", "*"), (" , ", "")])
def test_ids_stay_text(raw, stored):
    assert clean_value(INPUTS["allowedIds"], raw) == stored


@pytest.mark.parametrize(
    ("entry", "reason"), [("@grace", "a name"), ("grace", "not an id"), ("7.1E+09", "not an id"), ("-100", "not an id")]
)
def test_an_invalid_id_is_refused_with_help(entry, reason):
    with pytest.raises(UsageError, match=f"Entry 2 of TELEGRAM_ALLOWED_IDS is {reason}") as refusal:
        clean_value(INPUTS["allowedIds"], f"42, {entry}")
    assert "userinfobot" in refusal.value.remedy
    assert entry not in refusal.value.message


@pytest.mark.parametrize(
    ("name", "raw", "stored"),
    [("requireMention", "True", "1"), ("requireMention", " off", "0"), ("groupPolicy", "'Open'", "open")],
)
def test_choices_take_their_usual_spellings(name, raw, stored):
    assert clean_value(INPUTS[name], raw) == stored


def test_a_boolean_is_refused_for_other_choices():
    with pytest.raises(UsageError, match="not one of its choices"):
        clean_value(INPUTS["groupPolicy"], "yes")


def test_an_address_is_stored_in_one_form():
    assert clean_url("It", ' "HTTP://LocalHost:8000/v1/"\n') == "http://localhost:8000/v1"


@pytest.mark.parametrize(
    "raw", ["localhost:8000", "ftp://a.example", "http://a:99999", "http://[", "http://u:p@a", "http://a/?key=k"]
)
def test_a_bad_address_is_refused_and_not_repeated(raw):
    with pytest.raises(UsageError) as refusal:
        clean_url("It", raw)
    assert raw not in refusal.value.message


@pytest.mark.parametrize(
    ("raw", "host"),
    [("https://Example.com:443/a", "example.com"), ("*.example.com.", "*.example.com"), ("a.org:81", "a.org:81")],
)
def test_a_host_is_extracted_from_the_input(raw, host):
    assert clean_host(raw) == host


@pytest.mark.parametrize("raw", ["", "*", "localhost", "10.0.0.1", "a b.com", "example.com:0"])
def test_a_private_or_invalid_host_is_refused(raw):
    with pytest.raises(UsageError, match="not a public host"):
        clean_host(raw)
