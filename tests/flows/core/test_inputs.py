import pytest

from portside import models
from portside.errors import UsageError
from portside.flows.core.inputs import clean_model_key, read_env_file
from portside.plan.types import hash_text
from tests.support.standins.model import new_key

PLAIN = "ONE=a:b\nTWO=42,43\n"


@pytest.mark.parametrize(
    "content",
    [
        b"# mine\n\nONE=a:b # the bot\n  # more\nTWO=42,43",
        b"export ONE=\"a:b\"\nexport\tTWO='42,43'\n",
        b"  ONE = a:b  \nTWO\t=\t42,43\n",
        b"ONE=old\nONE=a:b\nTWO=42,43\n",
        "\u200bONE\u00a0=\u202fa:b\nTWO=42,43\n".encode(),
        ("# caf\u00e9\n" + PLAIN).encode("cp1252"),
        *(PLAIN.replace("\n", ending).encode() for ending in ("\r\n", "\r")),
        *(PLAIN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
    ],
)
def test_an_env_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (file := tmp_path / "answers.env").write_bytes(content)
    assert read_env_file(file) == {"ONE": "a:b", "TWO": "42,43"}


def test_a_dollar_or_a_hash_in_a_value_stays(tmp_path):
    (file := tmp_path / "answers.env").write_text("KEY=a${HOME}b#c\n")
    assert read_env_file(file) == {"KEY": "a${HOME}b#c"}


@pytest.mark.parametrize("line", ["hunter2", 'KEY="hunter2', "KEY: hunter2", "123:hunter2=x"])
def test_a_bad_line_is_numbered_and_not_shown(tmp_path, line):
    (file := tmp_path / "answers.env").write_text(f"ONE=1\n\n\n{line}\n")
    with pytest.raises(UsageError, match="Line 4 of") as refusal:
        read_env_file(file)
    assert "hunter2" not in refusal.value.message


@pytest.mark.parametrize(
    ("raw", "own_address", "reason"),
    [
        (new_key("sk-ant-"), True, "Anthropic key"),
        (new_key("xoxb-"), True, "Slack"),
        (new_key("ghp_"), True, "GitHub"),
        (f"{new_key()}\n{new_key('nvapi-')}", True, "doubled"),
        (f"{new_key()}\n{new_key()}", False, "doubled"),
        (new_key("7123456789:"), False, "Telegram bot token"),
    ],
    ids=["anthropic", "slack", "github", "two kinds", "two of a kind", "telegram"],
)
def test_a_model_key_is_refused_when_it_is_something_else(raw, own_address, reason):
    with pytest.raises(UsageError, match=reason):
        clean_model_key(models.get_provider("openai"), raw, official_url=own_address)


def test_a_gateway_takes_any_providers_key():
    key = new_key("sk-ant-")
    assert clean_model_key(models.get_provider("openai"), key, official_url=False) == key


def test_a_windows_env_file_onboards_with_the_real_values(world, user):
    lines = [
        "# my bot",
        f"export TELEGRAM_BOT_TOKEN = \u201c{world.bot.token}\u200b\u201d",
        'TELEGRAM_ALLOWED_IDS="42; 43 42"',
        f"OPENAI_API_KEY=`{world.model.key}`",
    ]
    (user.folder / "answers.env").write_bytes("\r\n".join(lines).encode("utf-16"))

    user.run(*world.onboarding("ada", "--no-start", "--env-file", "answers.env"), **world.internet.environment)

    plan = user.json("plan", "ada")
    assert plan["credentialBindings"][0]["credentialHash"] == hash_text(world.bot.token)
    assert "42,43" in [item.get("value") for item in plan["channels"][0]["inputs"]]
    assert world.model.keys_seen == [world.model.key]


def test_bad_input_is_refused_unseen_under_no_verify_too(world, user):
    token, key = world.bot.token, world.model.key
    for variable, value, reason in [
        ("TELEGRAM_BOT_TOKEN", token * 2, "doubled"),
        ("TELEGRAM_BOT_TOKEN", key, "OpenAI key"),
        ("TELEGRAM_BOT_TOKEN", token.replace("A", "\u0391", 1), "look-alike"),
        ("PORTSIDE_MODEL_KEY", f"{key[:20]}***", "masked"),
        ("TELEGRAM_ALLOWED_IDS", token, "not an id"),
    ]:
        said = world.save_only(code=2, **{variable: value}).text
        assert variable in said and reason in said
        assert value[12:20] not in said
    assert user.states() == {}
