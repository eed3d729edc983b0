"""Gives the commands that check a model its key, or its login's access token.

The code for logins is imported only for a model that has one, since `doctor` has to be quick.
"""

from portside import models
from portside.domain.logins import LoginEnded
from portside.domain.model import ModelChoice
from portside.domain.sandbox import Sandbox
from portside.domain.secret import Secret
from portside.models.probe import ModelProbe
from portside.net.client import Http
from portside.services import Services


def has_ended(services: Services, sandbox: Sandbox, choice: ModelChoice) -> bool:
    """Return True if the login is missing, or is known to have ended. It makes no call."""
    from portside.supervisor.client import logins

    saved = logins.get_file(services, sandbox, choice.key_hash).read()
    return saved is None or saved.tokens.ended


def open_probe(services: Services, sandbox: Sandbox, choice: ModelChoice, http: Http) -> ModelProbe:
    """Return a probe of the model's provider, with its key or else with a fresh access token."""
    provider = models.get_provider(choice.provider)
    if (service := provider.login) is None:
        return ModelProbe(http, provider, models.get_url(choice), services.get_credential(sandbox, choice.key_hash))
    from portside.launch.logins import format_remedy
    from portside.supervisor.client import logins

    rejected = None
    for _ in range(2):
        try:
            tokens = logins.get_tokens(services, sandbox, choice.key_hash, service, http.proxy_settings, rejected)
        except LoginEnded as ended:
            raise ended.reword(remedy=format_remedy(sandbox.name, choice)) from None
        probe, rejected = ModelProbe(http, provider, provider.url, Secret(tokens.access)), tokens.generation
        if not (probe.first_page.status == 401 and probe.first_page.is_json):
            return probe
    raise LoginEnded(service).reword(remedy=format_remedy(sandbox.name, choice))
