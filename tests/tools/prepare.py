"""Installs the real agents, Synapse, Ollama and a few conda packages for the tests, while there is a network."""

import os
import subprocess
import sys

from portside import agents
from portside.agents.cache import AgentCache
from tests.support.harness import ollama, release, synapse
from tests.support.harness.user import CACHE, PORTSIDE
from tests.support.standins import conda_forge

for agent in map(agents.get, agents.list_ids()):
    plugins = [f"--channel={channel}" for channel in agent.channels]
    command = [PORTSIDE, "agents", "install", agent.id, *plugins]
    subprocess.run(command, env=os.environ | {"PORTSIDE_CACHE": str(CACHE)}, stdout=subprocess.DEVNULL, check=True)
    agent.install_browser_driver(AgentCache(CACHE))

synapse.install()
ollama.install()
conda_forge.download()
if "--long" in sys.argv:
    release.download()
