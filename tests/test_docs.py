import re

import pytest

from portside import channels, models
from tests.support.harness.user import ROOT
from tests.tools import reference

SOURCE = ROOT / "cli" / "portside"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def test_the_command_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run: python -m tests.tools.reference"


def test_every_command_and_option_explains_itself():
    for context in reference.contexts():
        assert context.command.help, context.command_path
        context.terminal_width = 78
        assert not context.get_help().partition("Commands:")[2].count("..."), "a summary is cut off at 80 columns"
        assert all(option.help for option in context.command.params if option.param_type_name == "option")


def list_links(page):
    """Return the file and the heading of each link that stays in the repository."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, heading) for path, heading in links]


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for target, heading in list_links(page):
        assert target.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", read_prose(target), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], target


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached.extend({target for target, _ in list_links(page) if target in PAGES} - set(reached))
    assert set(reached) == set(PAGES)


def test_every_source_path_in_backticks_exists():
    missing = []
    for page in PAGES:
        # Other pages, and this one section, also name paths in the state folder and in an agent's home.
        text = re.sub(r"## The state folder.*?\n## ", "", read_prose(page), flags=re.DOTALL)
        is_about_code = page.parent.name == "internals" or page.parent == ROOT
        for word in " ".join(re.findall(r"`([^`]+)`", text)).split():
            is_path = re.fullmatch(r"\w[\w.-]*(/[\w./-]*|\.py|\.mjs)", word)
            if is_path and (is_about_code or word.startswith(("cli/", "docs/", "schemas/", "scripts/", "tests/"))):
                pattern = re.sub(r"\b(ID|AGENT|EXTRA)\b", "*", word if "/" in word else f"**/{word}")
                if not any(SOURCE.glob(pattern)) and not ("/" in word and any(ROOT.glob(pattern))):
                    missing.append((page.name, word))
    assert missing == []


def test_each_step_of_the_walkthrough_names_code_in_its_file():
    text = (ROOT / "docs/internals/follow-a-command.md").read_text()
    steps = re.findall(r"^\d+\. `([^`]+)`:[^`]*`([\w.]+)`", text, re.MULTILINE)
    assert len(steps) == len(re.findall(r"^\d+\. ", text, re.MULTILINE)) > 0
    for path, name in steps:
        for part in name.split("."):
            assert re.search(rf"(def|class) {part}\b", (SOURCE / path).read_text()), (path, name)


def test_every_page_that_the_code_names_exists():
    files = [*SOURCE.rglob("*.py"), *(ROOT / "schemas").glob("*.json"), *(ROOT / "tests").rglob("*.py")]
    named = {path for file in files for path in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_every_variable_is_documented():
    variables = [item.variable for manifest in channels.load_manifests().values() for item in manifest.inputs]
    variables += [provider.key_variable for provider in models.PROVIDERS.values()]
    assert [variable for variable in variables if variable not in MANUAL] == []
