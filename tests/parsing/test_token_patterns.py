"""A chat's scrubber and the check of overrides know the same secrets."""

import pytest

from portside.chat.sanitize import sanitize_summary
from portside.domain.tool_keys import find_token_paths

BODY = "a1B2" * 9
PREFIXES = ("ghp_", "github_pat_", "glpat-", "sk-", "sk_live_", "xoxb-", "xoxc-", "tvly-", "hf_", "gsk_", "AIza")
OTHERS = ("AKIA" + "A1" * 8, "fc-" + "a1" * 16, f"1234567:{BODY}", f"1234567%3A{BODY}", f"{BODY}.abcdef.{BODY}")


@pytest.mark.parametrize("token", [*(prefix + BODY for prefix in PREFIXES), *OTHERS])
def test_chat_and_overrides_both_detect_each_token(token):
    assert sanitize_summary(f"It sent {token} twice.") == "It sent (secret) twice."
    assert find_token_paths({"note": f"use {token}"}) == ["note"]


@pytest.mark.parametrize("name", ["sk-SK-ViktoriaNeural", "hf_hub_download_timeout_seconds", "task-" + BODY])
def test_chat_and_overrides_both_accept_an_ordinary_name(name):
    assert name in sanitize_summary(f"It sent {name} twice.")
    assert find_token_paths({"note": name}) == []
