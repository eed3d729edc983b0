from portside.domain.model import ModelChoice
from portside.legacy.convert import hash_candidate
from portside.legacy.importers.base import ImportCandidate
from portside.plan.types import ChannelSetting, CredentialBinding, PlannedChannel


def test_an_install_has_the_hash_that_0_3_0_stored_for_it():
    """Release 0.3.0 computed both values. With another hash, an install that it imported would count as changed."""
    settings = (ChannelSetting("allowedIds", "TELEGRAM_ALLOWED_IDS", "42"),)
    bindings = (CredentialBinding("TELEGRAM_BOT_TOKEN", "1" * 64),)
    channel = PlannedChannel("telegram", "token-paste", settings=settings, bindings=bindings)
    model = ModelChoice("openai", "fake-model", "https://model.example/v1", "2" * 64, True, context_window=4000)
    whole = ImportCandidate("key", "ada", "openclaw", (channel,), model, overrides="{}")
    assert hash_candidate(whole) == "09526779956b6da8fffc6d9b483e427506c381d6e9db483592d4e23d28348f2d"
    bare = ImportCandidate("key", "ada", "hermes", unfinished=True)
    assert hash_candidate(bare) == "58e2892453c0e63f7484cd4a704a31758723804367c7758f75bdf1502bff6bd7"
