"""Decides which plan `onboard --resume` and `rebuild` use."""

from dataclasses import dataclass
from typing import Literal

from portside.domain.sandbox import Sandbox
from portside.plan.types import Plan

STAGING_VARIABLE = "PORTSIDE_MESSAGING_PLAN_B64"


@dataclass(frozen=True)
class ResolvedPlan:
    source: Literal["environment", "registry", "session"]
    plan: Plan
    warning: str = ""


def resolve(sandbox: Sandbox, staged: Plan | None) -> ResolvedPlan:
    """Choose the plan. The user stages one on purpose, so a staged plan wins even if it is the older one."""
    if staged and (staged.sandbox_name, staged.agent) == (sandbox.name, sandbox.agent):
        return ResolvedPlan("environment", staged)
    warning = ""
    if staged:
        warning = (
            f"Ignoring the plan in {STAGING_VARIABLE}: it is for {staged.sandbox_name} on {staged.agent}, "
            f"not {sandbox.name} on {sandbox.agent}."
        )
    return ResolvedPlan("registry" if sandbox.registry_plan else "session", sandbox.plan, warning)
