import pytest

from portside import redact


@pytest.mark.parametrize("others", [0, 5000], ids=["one sandbox", "a fleet"])
def test_every_spelling_is_blanked_however_many_secrets_are_known(monkeypatch, others):
    monkeypatch.setattr(redact, "_secrets", set())
    monkeypatch.setattr(redact, "_by_prefix", {})
    for secret in (*(f"{number:06}:token" for number in range(others)), "p@ss/word", "p@ss/word-and-more"):
        redact.register_secret(secret)
    text = "p@ss/word-and-more, p%40ss%2Fword\x1b, p@ss/w and p@ss/word"
    assert redact.redact(text) == "[secret], [secret], p@ss/w and [secret]"
    assert len(redact._find_candidates(text)) == 4
