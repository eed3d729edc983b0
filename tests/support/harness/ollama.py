"""A real Ollama on loopback, with a model that is cut down to one layer. It answers in noise, and quickly."""

import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from portside.agents.cache import AgentCache
from tests.support.harness.user import CACHE
from tests.support.standins.service import wait_for

VERSION = "0.24.0"
FOLDER = CACHE / f"ollama-{VERSION}-1"
SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "model.safetensors")
MODEL, MODEL_WITHOUT_TOOLS = "tiny", "tiny-no-tools"
MOST_CONTEXT = 65536
# Ollama offers tools to a model whose template mentions them.
TEMPLATES = {
    MODEL: "{{ .Tools }}{{ range .Messages }}{{ .Role }}: {{ .Content }}{{ range .ToolCalls }}"
    '{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}\n{{ end }}assistant: ',
    MODEL_WITHOUT_TOOLS: "{{ range .Messages }}{{ .Role }}: {{ .Content }}\n{{ end }}assistant: ",
}


def install():
    AgentCache(CACHE).ensure(FOLDER.name, "Ollama", _build)


def _build(folder):
    from huggingface_hub import snapshot_download

    if not shutil.which("micromamba"):
        raise SystemExit("The tests install Ollama with micromamba. Put it on PATH: https://mamba.readthedocs.io")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        create = ["micromamba", "create", "-qy", "-r", scratch / "mamba", "-p", folder / "program", "--always-copy"]
        subprocess.run([*create, "--override-channels", "-c", "conda-forge", f"ollama={VERSION}=cpu*"], check=True)
        weights = Path(snapshot_download(SOURCE, allow_patterns=list(FILES), local_dir=scratch / "weights"))
        _keep_one_layer(weights)
        with Ollama(scratch / "server", installed=folder) as server:
            for name, template in TEMPLATES.items():
                lines = [f"FROM {weights}", f'TEMPLATE """{template}"""', "PARAMETER num_predict 8"]
                (scratch / "Modelfile").write_text("\n".join([*lines, "PARAMETER num_thread 1"]))
                server.run("create", name, "-f", scratch / "Modelfile")
        shutil.move(server.folder / "models", folder / "models")


def _keep_one_layer(folder):
    config = json.loads((folder / "config.json").read_text())
    config |= {"num_hidden_layers": 1, "max_position_embeddings": MOST_CONTEXT}
    (folder / "config.json").write_text(json.dumps(config))
    # A safetensors file is the length of a JSON index, the index, and then the tensors.
    whole = (folder / "model.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", whole)[0]
    index, data = {}, bytearray()
    for name, tensor in json.loads(whole[8:start]).items():
        if "data_offsets" in tensor and (".layers." not in name or ".layers.0." in name):
            begin, end = tensor["data_offsets"]
            index[name] = tensor | {"data_offsets": [len(data), len(data) + end - begin]}
            data += whole[start + begin : start + end]
    head = json.dumps(index).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(head)) + head + data)


class Ollama:
    """It runs at its default settings, unless `variables` say otherwise. It can be entered again, as a restart."""

    def __init__(self, folder, installed=FOLDER, **variables):
        self.folder, self.variables, self._installed = Path(folder), variables, installed
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._program = installed / "program" / "bin" / "ollama"

    def __enter__(self):
        assert self._program.exists(), "Ollama is not installed: run `python -m tests.tools.prepare`"
        if not self.folder.exists():
            self.folder.mkdir(parents=True)
            with suppress(FileNotFoundError):
                shutil.copytree(self._installed / "models", self.folder / "models")
        with (self.folder / "ollama.log").open("wb") as log:
            self._process = subprocess.Popen(
                [self._program, "serve"], env=self._environment(), stdout=log, stderr=log, start_new_session=True
            )
        try:
            wait_for(self._is_up, 60, "Ollama to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        # Each loaded model has a process of its own.
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    @property
    def log(self):
        return (self.folder / "ollama.log").read_text()

    def run(self, *arguments):
        done = subprocess.run([self._program, *arguments], env=self._environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _environment(self):
        places = {"HOME": str(self.folder), "OLLAMA_MODELS": str(self.folder / "models"), "PATH": os.defpath}
        return places | {"OLLAMA_HOST": self.url, "OLLAMA_NO_CLOUD": "1"} | self.variables

    def _is_up(self):
        assert self._process.poll() is None, self.log
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
