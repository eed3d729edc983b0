"""`budget`: sets the caps on a sandbox's models, and reports how much of each is used."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from portside.domain import model_list
from portside.domain.budget import Allowance, Budget, find_reached, list_unpriced, require_prices
from portside.domain.sandbox import Sandbox
from portside.errors import UsageError
from portside.flows.core.context import Context
from portside.launch.host_env import get_timezone
from portside.parsing.amounts import parse_dollars, parse_tokens
from portside.services import Services
from portside.supervisor.client import spending
from portside.supervisor.client.journal import refresh_journal


@dataclass(frozen=True)
class BudgetReport:
    name: str
    timezone: str
    allowances: list[Allowance]
    # The same, with only the estimated part as spent.
    estimates: list[Allowance]
    is_priced: bool
    # Which cap is reached, with the remedy. Otherwise empty.
    problem: str
    # Why the newest counts may be missing. Otherwise empty.
    gap: str

    def knows_spent(self, allowance: Allowance) -> bool:
        """Return False for dollars with no cap, if a model has no price."""
        return bool(allowance.cap) or allowance.unit == "tokens" or self.is_priced

    def to_json(self) -> dict[str, Any]:
        periods: dict[str, Any] = {each.period: {"resetsOn": each.resets_on} for each in self.allowances}
        for each, estimate in zip(self.allowances, self.estimates, strict=True):
            spent = round(each.spent, 9) if self.knows_spent(each) else None
            periods[each.period][each.unit] = {
                "cap": each.cap or None,
                "spent": spent,
                "estimated": round(estimate.spent, 9),
            }
        state = {"overBudget": bool(self.problem), "problem": self.problem}
        return {"name": self.name, "timezone": self.timezone} | state | periods


def build_report(services: Services, sandbox: Sandbox) -> BudgetReport:
    gap = refresh_journal(services, sandbox)
    allowances = spending.read_allowances(services, sandbox)
    estimates = spending.read_allowances(services, sandbox, only_estimates=True)
    reached = find_reached(allowances)
    problem = " ".join(spending.describe_stop(sandbox, reached)) if reached else ""
    is_priced = not list_unpriced(sandbox.record.models)
    return BudgetReport(sandbox.name, get_timezone(sandbox), allowances, estimates, is_priced, problem, gap)


def set_budget(context: Context, name: str, amounts: Mapping[str, str], *, off: bool) -> bool:
    """Set the caps that `amounts` names by their fields, or remove all. Return whether that changed anything."""
    # Imported late, since showing a budget needs none of these.
    from portside.flows.deploy.apply import apply_with_rollback
    from portside.flows.deploy.upgrade import transaction

    if off and amounts:
        remedy = "To remove one cap and set another, give `off` as its amount: --daily off --monthly 50."
        raise UsageError("--off removes every cap, so it takes no other.", remedy)
    caps = {field: _parse_cap(field, raw) for field, raw in amounts.items()}
    with transaction(context, name) as change:
        sandbox = change.sandbox
        target = sandbox.with_record(budget=Budget() if off else replace(sandbox.record.budget, **caps))
        if caps.get("daily_usd") or caps.get("monthly_usd"):
            target = with_prices(target)
        if changed := apply_with_rollback(change, target):
            return changed
        # An earlier command may have saved these caps, and failed to put them in force.
        change.reload()
        return False


def with_prices(sandbox: Sandbox) -> Sandbox:
    """Return the sandbox with its models' prices, or raise if its cap in dollars could not count one of them."""
    from portside.flows.credentials.model_facts import fill_unknown

    # An earlier release may have saved a model without its price.
    unpriced = list_unpriced(sandbox.record.models)
    choices = [fill_unknown(sandbox, each) if each in unpriced else each for each in sandbox.record.models]
    require_prices(sandbox.name, sandbox.record.budget, choices)
    return model_list.with_models(sandbox, choices)


def _parse_cap(field: str, raw: str) -> Any:
    flag = "--" + field.removesuffix("_usd").replace("_", "-")
    return parse_dollars(raw, flag) if field.endswith("_usd") else parse_tokens(raw, flag)
