"""Runs the measures against one sandbox, `ada`, with real OpenClaw. Exits 1 if a target is missed.

A measure that can do without it sets `NEEDS_AGENT = False`.
"""

import os
import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import click

from tests.bench import measures
from tests.bench.bulk import Bulk
from tests.support.harness.world import OWNER, World

NAMES = [module.name for module in pkgutil.iter_modules(measures.__path__)]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True, help="Runs of each slow measure.")
def main(names, rounds):
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}. Medians, with the least and the most.", flush=True)
    missed = False
    with tempfile.TemporaryDirectory() as folder, World(Path(folder)) as world:
        modules = [import_module(f"{measures.__name__}.{name}") for name in names or NAMES]
        if any(getattr(module, "NEEDS_AGENT", True) for module in modules):
            world.internet.mount(Bulk(world.model))
            world.onboard(agent="openclaw")
            world.bot.ask(OWNER, "say: ready", expect="echo: ready")
        for module in modules:
            for figure in module.measure(world, rounds):
                print(figure, flush=True)
                missed |= figure.missed
    sys.exit(int(missed))


main(prog_name="scripts/bench")
