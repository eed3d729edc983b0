"""Mutates a JSON document as a tree. Sound syntax of the wrong shape reaches far more than mangled bytes do."""

import ast
import json
import random
from functools import cache
from pathlib import Path

from tests.support.harness.user import ROOT

_ODD = [
    *(None, True, False, 0, -1, 1.5, 10**30, 10**400, float("inf"), float("nan"), [], {}),
    *([[]], [None], [{}], {"": ""}),
    *(
        "",
        " ",
        "*",
        ".",
        "..",
        "/",
        "~",
        "~/",
        "\0",
        "\n",
        "\ud800",
        "\u00b2",
        "\u0130",
        "\u0663",
        "a" * 300,
        "9" * 5000,
    ),
    *("${A}", "$A", "{", "http://[", "https://a.test:99999", "https://u:p@a.test/v1", "a/b", "a,b", "-"),
]


@cache
def _words(folder):
    """The names and values that the code under test looks for."""
    trees = [ast.parse(path.read_text()) for path in sorted(Path(ROOT, "cli/portside", folder).rglob("*.py"))]
    texts = {node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    return sorted(text for text in texts if isinstance(text, str) and " " not in text)


def _slots(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _slots(node[key])


def mutator(seeds, folder):
    """For a target's `mutate`. `folder` holds the code under test."""

    def mutate(data, largest, seed):
        dice, words = random.Random(seed), _words(folder)
        document = document_in(data) or json.loads(dice.choice(seeds))
        donors = list(_slots(json.loads(dice.choice(seeds))))

        def value():
            holder, key = dice.choice(donors)
            chosen = dice.choice([dice.choice(_ODD), dice.choice(_ODD), dice.choice(words), holder[key]])
            return json.loads(json.dumps(chosen))

        def name():
            return dice.choice([dice.choice(words), str(dice.choice(donors)[1]), str(dice.choice(_ODD))])

        holder, key = dice.choice(list(_slots(document)))
        match dice.randrange(7):
            case 0:
                del holder[key]
            case 1:
                holder[key] = dice.choice([[holder[key]], {name(): holder[key]}])
            case 2 if isinstance(holder, dict):
                holder[name()] = value()
            case 3 if isinstance(holder, dict):
                holder[name()] = holder.pop(key)
            case 4 if isinstance(holder[key], str):
                at = dice.randint(0, len(holder[key]))
                holder[key] = holder[key][:at] + name() + holder[key][at:]
            case _:
                holder[key] = value()
        mutated = json.dumps(document).encode()
        return mutated if len(mutated) <= largest else data

    return mutate


def document_in(data):
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def seeds(*documents):
    return [json.dumps(document).encode() for document in documents]
