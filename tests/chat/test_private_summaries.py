"""A summary may be sent to a chat, so the source must not build one from a path, an exception or a program's output."""

import ast
import re
from pathlib import Path

import pytest

import portside

ROOT = Path(portside.__file__).parent
PRIVATE = re.compile(
    r"(\w+_)?(paths?|folder|file|filename|dir|directory|home|cache|stderr|stdout|output|error|strerror|detail)"
)
# Failure.message and Failure.text include the detail.
PRIVATE_ATTRIBUTES = ("message", "text")
# Modules whose summaries are not split yet.
PENDING = {
    "channels/slack/__init__.py",
    "commands/__init__.py",
    "commands/migrate.py",
    "commands/ui/qr.py",
    "commands/ui/stdio.py",
    "domain/conflicts.py",
    "domain/tool_keys.py",
    "engines/container/cli.py",
    "flows/backup/adapt.py",
    "flows/backup/capture.py",
    "flows/backup/create.py",
    "flows/backup/manifest.py",
    "flows/backup/output_file.py",
    "flows/backup/reader.py",
    "flows/channels/manage.py",
    "flows/configure/overrides.py",
    "flows/configure/shares.py",
    "flows/copy.py",
    "flows/core/host.py",
    "flows/core/inputs.py",
    "flows/core/transaction.py",
    "flows/core/wait.py",
    "flows/credentials/channel_secrets.py",
    "flows/credentials/enroll.py",
    "flows/credentials/model.py",
    "flows/credentials/model_facts.py",
    "flows/credentials/pairing.py",
    "flows/credentials/tool_keys.py",
    "flows/deploy/engine_choice.py",
    "flows/deploy/engine_move.py",
    "flows/deploy/lifecycle.py",
    "flows/deploy/prepare.py",
    "flows/deploy/snapshots.py",
    "flows/deploy/upgrade.py",
    "flows/onboarding/start.py",
    "flows/onboarding/steps.py",
    "legacy/importers/hermes/model.py",
    "legacy/importers/hermes/readers.py",
    "legacy/planner.py",
    "store/database.py",
    "store/foreign_sqlite.py",
    "store/inspect.py",
    "supervisor/client/control.py",
    "supervisor/client/observe.py",
    "supervisor/daemon/loop.py",
    "supervisor/protocol.py",
}


def list_failure_classes(trees):
    classes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    names = {"Failure"}
    while more := {node.name for node in classes if names & set(map(get_name, node.bases))} - names:
        names |= more
    # A class with its own first parameter builds its summary itself, in the call to `super().__init__`.
    own = {
        node.name
        for node in classes
        for method in node.body
        if getattr(method, "name", "") == "__init__" and "summary" not in [arg.arg for arg in method.args.args[1:2]]
    }
    return names, names - own


def get_name(node):
    return getattr(node, "id", None) or getattr(node, "attr", "")


def find_private(node, assigned):
    """Yield the private values in an expression, following local variables to their nearest assignment."""
    if isinstance(node, ast.Name | ast.Attribute):
        if PRIVATE.fullmatch(get_name(node)) or getattr(node, "attr", "") in PRIVATE_ATTRIBUTES:
            yield ast.unparse(node)
        elif isinstance(node, ast.Name):
            earlier = [value for value in assigned.get(node.id, ()) if value.end_lineno < node.lineno]
            if earlier and isinstance(last := max(earlier, key=lambda value: value.lineno), ast.JoinedStr):
                yield from find_private(last, assigned)
        return
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.IfExp):
        children = [node.body, node.orelse]
    elif isinstance(node, ast.Call) and get_name(node.func) == "len":
        children = []
    elif isinstance(node, ast.Call):
        children = [*node.args, *([node.func.value] if isinstance(node.func, ast.Attribute) else [])]
    for child in children:
        yield from find_private(child, assigned)


def scan(tree, failures, constructors):
    positions = dict.fromkeys([*constructors, "warn"], slice(1)) | {"Finding": slice(2, 3), "RunSummary": slice(2)}
    for scope in tree.body:
        assigned = {}
        for node in ast.walk(scope):
            if isinstance(node, ast.Assign):
                target, value = node.targets[0], node.value
                for name, part in zip(getattr(target, "elts", [target]), getattr(value, "elts", [value]), strict=False):
                    assigned.setdefault(getattr(name, "id", ""), []).append(part)
        places = positions | ({"__init__": slice(1)} if getattr(scope, "name", "") in failures - {"Failure"} else {})
        for call in ast.walk(scope):
            if isinstance(call, ast.Call) and get_name(call.func) in places:
                keywords = [keyword.value for keyword in call.keywords if keyword.arg == "summary"]
                for argument in call.args[places[get_name(call.func)]] + keywords:
                    yield from (f"{call.lineno}: {value}" for value in find_private(argument, assigned))


def test_no_summary_holds_a_private_value():
    trees = {str(path.relative_to(ROOT)): ast.parse(path.read_text()) for path in sorted(ROOT.rglob("*.py"))}
    classes = list_failure_classes(trees.values())
    found = [f"{name}:{hit}" for name, tree in trees.items() if name not in PENDING for hit in scan(tree, *classes)]
    # The `message` of a ChannelProblem or a ModelProblem is our own sentence, and has no detail.
    assert [hit for hit in found if not hit.endswith(" problem.message")] == []


@pytest.mark.parametrize(
    ("source", "private"),
    [
        ('Failure(f"Cannot read {path}.", "")', ["path"]),
        ('prompter.warn("It failed: " + result.stderr.strip())', ["result.stderr"]),
        ('def f():\n text = f"{failure.message}"\n Finding("id", "error", text)', ["failure.message"]),
        ('Failure(f"No: {error.summary}", f"Move {path}.", detail=str(error))', []),
    ],
)
def test_the_scan_finds_private_values_only_in_summaries(source, private):
    assert [hit.split()[1] for hit in scan(ast.parse(source), {"Failure"}, {"Failure"})] == private
