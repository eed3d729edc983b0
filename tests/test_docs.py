import re

import pytest

from portside import channels, models
from tests.support.harness.user import ROOT
from tests.tools import reference

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def test_the_command_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run: python -m tests.tools.reference"


def test_every_command_and_option_explains_itself():
    for context in reference.contexts():
        assert context.command.help, context.command_path
        context.terminal_width = 78
        assert not context.get_help().partition("Commands:")[2].count("..."), "a summary is cut off at 80 columns"
        assert all(option.help for option in context.command.params if option.param_type_name == "option")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_every_page_is_linked(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    assert page.name == "README.md" or f"{page.name})" in MANUAL


def test_every_variable_is_documented():
    variables = [item.variable for manifest in channels.load_manifests().values() for item in manifest.inputs]
    variables += [provider.key_variable for provider in models.PROVIDERS.values()]
    assert [variable for variable in variables if variable not in MANUAL] == []
