"""Installs the real agents, Synapse and Ollama for the tests, while the registries can still be reached."""

import os
import subprocess

from portside import agents
from tests.support.harness import ollama, synapse
from tests.support.harness.user import CACHE, PORTSIDE

for agent in map(agents.get, agents.list_ids()):
    plugins = [f"--channel={channel}" for channel in agent.channels]
    command = [PORTSIDE, "agents", "install", agent.id, *plugins]
    subprocess.run(command, env=os.environ | {"PORTSIDE_CACHE": str(CACHE)}, stdout=subprocess.DEVNULL, check=True)

synapse.install()
ollama.install()
