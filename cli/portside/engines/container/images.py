"""The image to run: the one that is built for every engine, refitted where the sandbox has another uid."""

import secrets
import time

from portside.engines import layout
from portside.engines.base import Recipe, Workshop
from portside.engines.container.client import MAKING_SECONDS, Client
from portside.engines.container.settings import Nature
from portside.engines.image import Builder, workbench

_OFFLINE = (f"--label={workbench.LABEL}=user", "--pull=never", "--network=none")


class Images:
    def __init__(self, client: Client, base: str, nature: Nature) -> None:
        self._client, self._nature, self._user = client, nature, nature.user
        self._builder = Builder(
            [client.program()], client.environment, base, find_loopback=lambda: nature.loopback(client.dialect)
        )

    def find(self, recipe: Recipe) -> str:
        name = _name_for(self._builder.name(recipe), self._user)
        return name if self._client.inspect("image", [name]) else ""

    def build(self, recipe: Recipe, workshop: Workshop) -> str:
        common = self._builder.build(recipe, workshop)
        name = _name_for(common, self._user)
        if name != common and not self._builder.exists(name):
            _refit(self._client, common, self._user)
        if self._nature.ids == "kept":
            # Podman may copy the whole image for the first container of a mapping. A start should not wait for that.
            workshop.report("mapping the image to your user")
            mapping = self._client.dialect.keep_id.format(uid=layout.UID)
            arguments = [
                "run",
                "--rm",
                f"--name={_bench_name()}",
                *_OFFLINE,
                mapping,
                "--entrypoint=",
                name,
                "/bin/true",
            ]
            self._client.run(*arguments, seconds=workbench.PATIENCE)
        return name


def _bench_name() -> str:
    """Named as the builder's containers are, so that it sweeps up one that a kill left."""
    return f"portside-build-{int(time.time())}-{secrets.token_hex(4)}"


def _name_for(image: str, user: str) -> str:
    return image if user == layout.USER else f"{image}-u{user.replace(':', '-')}"


def _refit(client: Client, image: str, user: str) -> None:
    """One small layer more, in which the agent's account and its empty folders are this user's."""
    script = (
        f'sed -i -E "s/^([^:]*:[^:]*):{layout.USER}:/\\1:{user}:/" /etc/passwd'
        f' && sed -i -E "s/^([^:]*:[^:]*):{layout.GID}:/\\1:{user.partition(":")[2]}:/" /etc/group'
        f" && chown -R {user} {' '.join(layout.OWNED_FOLDERS)}"
    )
    container = _bench_name()
    arguments = ["run", f"--name={container}", *_OFFLINE, "--user=0:0", *client.dialect.no_proxy_variables]
    arguments += ["--entrypoint=", image, "/bin/sh", "-c", script]
    try:
        client.run(*arguments, seconds=MAKING_SECONDS)
        changes = [f"--change=USER {user}", '--change=CMD ["/bin/bash"]']
        client.run("commit", *changes, container, _name_for(image, user), seconds=MAKING_SECONDS)
    finally:
        client.remove("rm", "--force", container)
