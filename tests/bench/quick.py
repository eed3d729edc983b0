"""The commands that must feel instant, run as a user runs them: with Portside's folders in their usual places."""

import subprocess
import sys
from functools import partial

from tests.bench.figures import seconds

FLOOR = "import click, sqlite3"
REPORTS = ("status ada", "plan ada", "channels list ada")
# What was typed before Tab, and a word that has to be offered.
TABS = {
    "Tab, command": ("onb", "onboard"),
    "Tab, sandbox": ("status a", "ada"),
    "Tab, channel": ("channels stop ada t", "telegram"),
}
RUNS_IN_A_ROUND = 6


def takers(user):
    """By label, a function that returns the seconds of one run."""
    environment = _with_usual_folders(user)

    def run(command, expected="", **variables):
        done = subprocess.run(command, env=environment | variables, cwd=user.folder, capture_output=True, text=True)
        assert done.returncode == 0 and expected in done.stdout, f"{command}: {done.stdout}{done.stderr}"

    actions = {FLOOR: partial(run, [sys.executable, "-c", FLOOR]), "--help": partial(run, [*user.program, "--help"])}
    for label, (typed, offered) in TABS.items():
        line = {"COMP_WORDS": f"portside {typed}", "COMP_CWORD": str(len(typed.split()))}
        actions[label] = partial(run, user.program, offered, _PORTSIDE_COMPLETE="bash_complete", **line)
    for words in REPORTS:
        # A status that did not reach the agent would be quicker.
        expected = ", connected" if words.startswith("status") else "telegram"
        actions[words.removesuffix(" ada")] = partial(run, [*user.program, *words.split()], expected)
    for action in actions.values():
        action()
    return {label: partial(seconds, action) for label, action in actions.items()}


def _with_usual_folders(user):
    environment = dict(user.environment)
    for variable, usual in (("PORTSIDE_HOME", ".local/share/portside"), ("PORTSIDE_CACHE", ".cache/portside")):
        link, target = user.folder / "home" / usual, environment.pop(variable)
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
    return environment
