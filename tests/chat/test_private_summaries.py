"""A summary may be sent to a chat, so the source must not build one from a path, an exception or a program's output."""

import ast
import re
import ssl
from pathlib import Path

import pytest

import portside
from portside.domain.events import ProxyEvent
from portside.errors import RateLimited
from portside.net.failures import explain
from portside.net.proxy_settings import Route
from portside.net.socks import SocksLoginRefusal
from portside.supervisor.client.observe import explain_event

ROOT = Path(portside.__file__).parent
PRIVATE = re.compile(
    r"(\w+_)?(paths?|folder|file|filename|dir|directory|home|cache|stderr|stdout|output|error|strerror|detail)"
)
# Failure.message and Failure.text include the detail.
PRIVATE_ATTRIBUTES = ("message", "text")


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
    found = [f"{name}:{hit}" for name, tree in trees.items() for hit in scan(tree, *classes)]
    assert found == []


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


@pytest.mark.parametrize("kind", ["tls", "port"])
def test_the_words_in_an_event_stay_out_of_the_summary(kind):
    failure = explain_event(ProxyEvent(kind, "slack.com", 443, "slack", 0, "Foreign words.", 1, 0), "ada", "slack")
    assert ("Foreign" in failure.summary, failure.detail) == (False, "Foreign words.")


def test_rewording_keeps_the_class_the_attributes_and_the_original():
    original = RateLimited("Too many.", "Wait.", 3, detail="Foreign words.")
    copy = original.reword(prefix="Slack: ", remedy="Try later.")
    assert (type(copy), copy.retry_after, copy.summary) == (RateLimited, 3, "Slack: Too many.")
    assert (str(copy), copy.remedy) == ("Slack: Too many. Foreign words.", "Try later.")
    assert original.text == "Too many. Foreign words. Wait."


@pytest.mark.parametrize("host", ["localhost", "nas.local", "slack.com"])
@pytest.mark.parametrize("port", [443, 8000])
@pytest.mark.parametrize("way", [{}, {"proxy": "http://proxy:3128"}, {"bypass": "lan"}, {"bypass": "no_proxy"}])
@pytest.mark.parametrize("error", [TimeoutError(), ssl.SSLError(), SocksLoginRefusal()])
def test_the_start_hint_follows_each_remedy_that_names_a_variable(host, port, way, error):
    remedy = explain(Route(host, port, **way), error).with_start_hint("ada").remedy
    assert ("portside start ada" in remedy) == ("_PROXY" in remedy or "SSL_CERT_FILE" in remedy)
