"""Checks that a sandbox's packages are installed, and that its skills have the programs that they need."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from portside import agents, codec, conda
from portside.doctor.checks.context import CheckContext
from portside.doctor.findings import Finding, Fix
from portside.doctor.pool import CALL_SECONDS, DeadlinePool, PoolTask
from portside.domain.wording import join_names
from portside.flows.core.context import Context
from portside.parsing.packages import is_package_name
from portside.spec import CommandResult

_MAX_FINDINGS = 20
_PLAIN_NAME = re.compile(r"\w[\w.+ -]{0,63}")
_NPM_NAME = re.compile(r"(@[a-z0-9][a-z0-9._-]{0,63}/)?[a-z0-9][a-z0-9._-]{0,63}")


@dataclass(frozen=True)
class MissingProgram:
    """One entry of what `Agent.skills_command` prints. The agent can write its skills, so none of it is trusted."""

    skill: str
    # Any one of these would do.
    programs: tuple[str, ...]
    # The names that the skill gives for the program's package: with a system's package manager, and with npm.
    package: str = ""
    npm_package: str = ""


def check_packages(target: CheckContext) -> Iterator[Finding]:
    def install(context: Context) -> str:
        from portside.flows.deploy import lifecycle, package_set

        if context.services.store.get(target.name).record.running:
            lifecycle.start(context, target.name)
        else:
            package_set.reinstall(context, target.sandbox)
        return f"The packages of {target.name} are installed."

    names = target.record.packages
    # The check of the image covers the packages in it.
    if not names or not target.is_built or target.uses_images or target.sandbox.has_image:
        return
    folder = conda.find_set(target.services.cache, target.record)
    # A start takes any set with these packages. A running agent has only the one that it started with.
    if folder and (folder.name == target.record.package_set or not target.record.running):
        yield Finding("packages.ok", "ok", f"Its packages are installed: {join_names(names)}.")
    else:
        message = f"Its packages are missing from the cache: {join_names(names)}."
        remedy = f"`portside doctor {target.name} --fix` installs them."
        fix = None if target.offline else Fix(install, starts_agent=target.record.running)
        yield Finding("packages.not-installed", "warning", message, remedy, fix=fix)


def query_skills(target: CheckContext, pool: DeadlinePool) -> PoolTask[CommandResult | None] | None:
    """Start asking a running agent what its skills lack."""
    agent = agents.find(target.sandbox.agent)
    if agent and agent.skills_command and target.is_built and target.record.running:
        return pool.submit(partial(_capture, target, agent.skills_command))
    return None


def _capture(target: CheckContext, command: tuple[str, ...]) -> CommandResult | None:
    target.await_health_probe()
    return target.services.engine(target.sandbox).capture(target.sandbox.instance, command, CALL_SECONDS)


def check_skills(target: CheckContext, query: PoolTask[CommandResult | None] | None) -> Iterator[Finding]:
    if query:
        yield from report_missing(target.name, target.await_call(query)[0])


def report_missing(name: str, result: CommandResult | None) -> Iterator[Finding]:
    missing = _parse_missing(result)
    if missing is None:
        yield Finding("skills.unchecked", "unchecked", "The agent did not say what its skills need.")
    elif not missing:
        yield Finding("skills.ok", "ok", "No skill that you added or enabled lacks a program.")
    for each in (missing or [])[:_MAX_FINDINGS]:
        skill, programs = _quote(each.skill), " or ".join(map(_quote, each.programs[:4]))
        message = f"The skill {skill} needs the program {programs}, which the sandbox lacks."
        yield Finding("skills.program-missing", "warning", message, _suggest_package(name, each))


def _parse_missing(result: CommandResult | None) -> list[MissingProgram] | None:
    if result is None or result.exit_code:
        return None
    try:
        found = [codec.decode(MissingProgram, entry) for entry in json.loads(result.stdout)]
    except (ValueError, TypeError, RecursionError):
        return None
    return [each for each in found if each.programs]


def _quote(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else "(an unusual name)"


def _suggest_package(name: str, missing: MissingProgram) -> str:
    if is_package_name(missing.package):
        return f"The skill names its package: portside packages add {name} {missing.package}"
    if _NPM_NAME.fullmatch(missing.npm_package):
        return f"The skill names its npm package: portside exec {name} -- npm install -g {missing.npm_package}"
    guess = next(filter(is_package_name, missing.programs), "PACKAGE")
    return f"Add the package that has it, most often of the same name: portside packages add {name} {guess}"
