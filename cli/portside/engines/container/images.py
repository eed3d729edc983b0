"""Provides the image to run: the common one, plus a layer if the sandbox runs under another uid."""

from functools import partial

from portside.engines import image_layout
from portside.engines.base import BuildOptions, ImageSpec
from portside.engines.container.cli import CREATE_TIMEOUT, EngineCli
from portside.engines.container.settings import EngineProfile
from portside.engines.image import ImageBuilder, stage_builder

_OFFLINE_ARGS = (f"--label={stage_builder.LABEL}=user", "--pull=never", "--network=none")


class LocalImages:
    def __init__(self, client: EngineCli, base: str, profile: EngineProfile) -> None:
        self._client, self._profile, self._user = client, profile, profile.user
        find_loopback = partial(profile.loopback_mode, client.flavor)
        self._builder = ImageBuilder([client.find_program()], client.environment, base, find_loopback=find_loopback)

    def find(self, spec: ImageSpec) -> str:
        name = _tag_for_user(self._builder.image_name(spec), self._user)
        return name if self._client.inspect("image", [name]) else ""

    def build(self, spec: ImageSpec, options: BuildOptions) -> str:
        common = self._builder.build(spec, options)
        name = _tag_for_user(common, self._user)
        if name != common and not self._builder.exists(name):
            _build_user_layer(self._client, common, self._user)
        if self._profile.id_mapping == "kept":
            # Podman may copy the whole image for the first container of a mapping. A start should not wait for that.
            options.report("mapping the image to your user")
            mapping = self._client.flavor.keep_id.format(uid=image_layout.UID)
            arguments = ["run", "--rm", f"--name={stage_builder.make_container_name()}", *_OFFLINE_ARGS, mapping]
            self._client.run(*arguments, "--entrypoint=", name, "/bin/true", timeout=stage_builder.BUILD_TIMEOUT)
        return name


def _tag_for_user(image: str, user: str) -> str:
    return image if user == image_layout.USER else f"{image}-u{user.replace(':', '-')}"


def _build_user_layer(client: EngineCli, image: str, user: str) -> None:
    """Add a small layer that gives the agent's account and its empty folders to this user."""
    script = (
        f'sed -i -E "s/^([^:]*:[^:]*):{image_layout.USER}:/\\1:{user}:/" /etc/passwd'
        f' && sed -i -E "s/^([^:]*:[^:]*):{image_layout.GID}:/\\1:{user.partition(":")[2]}:/" /etc/group'
        f" && chown -R {user} {' '.join(image_layout.OWNED_FOLDERS)}"
    )
    container = stage_builder.make_container_name()
    arguments = ["run", f"--name={container}", *_OFFLINE_ARGS, "--user=0:0", *client.flavor.no_proxy_args]
    arguments += ["--entrypoint=", image, "/bin/sh", "-c", script]
    try:
        client.run(*arguments, timeout=CREATE_TIMEOUT)
        changes = [f"--change=USER {user}", '--change=CMD ["/bin/bash"]']
        client.run("commit", *changes, container, _tag_for_user(image, user), timeout=CREATE_TIMEOUT)
    finally:
        client.remove("rm", "--force", container)
