import pytest
from hypothesis import given
from hypothesis import strategies as st

from portside import channels
from portside.errors import UsageError
from portside.parsing.tokens import TokenFormat, clean_token

TOKEN = "7123456789:AAHq3kZ-p0Lw9xYt_Vb2NcR5mEf8GdJs1uo"
OTHER_TOKEN = "8123456780:AAGr4mY-q1Kv8wXs_Ua3MbQ6nDe7FcHt2zp"
(_INPUT,) = channels.get_manifest("telegram").secrets
KIND = TokenFormat("bot token", _INPUT.pattern, _INPUT.shape, _INPUT.signature)
OTHERS = [TokenFormat("Anthropic key", signature="sk-ant-")]
UNSEEN = "\ufeff\u200b\u200c\u200d\u200e\u2060\u00ad\u00a0\u202f"
WRAPS = ["\n", "\r\n", "\r", " \n    ", "\u2028"]
WRAPPERS = ["{}", '"{}"', "'{}'", "`{}`", "```\n{}\n```", "\u201c{}\u201d", "\x1b[200~{}\x1b[201~", "^[[200~{}^[[201~"]


@pytest.mark.parametrize("form", [*WRAPPERS, "  {}\t", "{}\r\n", "\ufeff{}", "\u00a0{}\u200b", '\x1b[200~ "{}"\n'])
def test_what_surrounds_a_token_is_dropped(form):
    assert clean_token(form.format(TOKEN), KIND, OTHERS) == TOKEN


def test_a_token_may_wrap_anywhere():
    assert {clean_token(f"{TOKEN[:at]}\n{TOKEN[at:]}", KIND, OTHERS) for at in range(len(TOKEN))} == {TOKEN}


@given(
    noise=st.dictionaries(st.integers(0, len(TOKEN) - 1), st.sampled_from([*UNSEEN, *WRAPS]), max_size=6),
    wrapper=st.sampled_from(WRAPPERS),
    margin=st.text(" \t\r\n" + UNSEEN, max_size=3),
)
def test_any_mix_of_noise_leaves_the_same_token(noise, wrapper, margin):
    noisy = "".join(char + noise.get(index, "") for index, char in enumerate(TOKEN))
    assert clean_token(margin + wrapper.format(noisy) + margin, KIND, OTHERS) == TOKEN


@given(st.text())
def test_any_text_is_refused_or_comes_out_fit_for_a_header(raw):
    try:
        token = clean_token(raw, TokenFormat("key"))
    except UsageError as refusal:
        assert refusal.remedy
    else:
        assert token and all("!" <= char <= "~" for char in token)


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (" \u200b\n", "is empty"),
        *((TOKEN + joint + second, "doubled") for joint in ("", " ", "\n", ",") for second in (TOKEN, OTHER_TOKEN)),
        *((TOKEN[:14] + mask + TOKEN[-4:], "masked") for mask in ("***", "\u2022\u2022", "...", "\u2026")),
        (TOKEN + "a" * 16384, "16 KiB"),
        ("sk-ant-api03-Zx81kQ0pLm", "another service's: Anthropic key"),
        (TOKEN.replace("A", "\u0410", 1), "look-alike .* position 12"),
        (TOKEN.replace("-", "\u2013"), "look-alike"),
        (TOKEN + "\udcff", "non-ASCII"),
        (TOKEN.replace("_", " "), "a space"),
        (TOKEN.replace("_", "\x1b"), "control character"),
        (TOKEN.partition(":")[2], "not in the right form"),
    ],
    ids=lambda value: ascii(value[-20:]),
)
def test_a_refusal_gives_its_reason_and_none_of_the_token(raw, reason):
    with pytest.raises(UsageError, match=reason) as refusal:
        clean_token(raw, KIND, OTHERS)
    said = refusal.value.message + refusal.value.remedy
    assert not any(raw[at : at + 6] in said for at in range(len(raw) - 5))
