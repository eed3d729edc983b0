"""Lists and removes the images that Portside has built in a Podman or Docker."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from portside.engines.container.cli import CREATE_TIMEOUT, EngineCli
from portside.engines.container.inventory import OWNER
from portside.engines.image import stage_builder

# A stage, the layer for another uid, or either under the name by which it was pushed.
_OWN_NAME = re.compile(r".*/portside:[\w-]+-[0-9a-f]{16}(-u[0-9]+-[0-9]+)?")


@dataclass(frozen=True)
class Image:
    id: str
    # Only the names that Portside gave it.
    names: tuple[str, ...]
    layers: tuple[str, ...]
    # With the layers of its parents.
    size: int

    def contains(self, other: "Image") -> bool:
        return self.layers[: len(other.layers)] == other.layers


def _get_tag(name: str) -> str:
    return re.sub(r"-u[0-9]+-[0-9]+$", "", name.rpartition(":")[2])


class ImageStore:
    def __init__(self, client: EngineCli) -> None:
        self._client, self.title = client, client.flavor.title

    def list_images(self) -> list[Image]:
        ids = sorted(set(self._client.query("images", "--quiet", "--no-trunc").split()))
        images = []
        for each in self._client.inspect("image", ids):
            is_built_here = stage_builder.LABEL in ((each.get("Config") or {}).get("Labels") or {})
            names = tuple(filter(_OWN_NAME.fullmatch, each.get("RepoTags") or ())) if is_built_here else ()
            images.append(Image(each["Id"], names, tuple(each["RootFS"].get("Layers") or ()), each["Size"]))
        return images

    def list_owners(self) -> set[str]:
        """Return the id of each state folder that has a sandbox here. Even a stopped one has a volume."""
        names = self._client.query("volume", "ls", "--quiet", f"--filter=label={OWNER}").split()
        return {each["Labels"][OWNER] for each in self._client.inspect("volume", names)}

    def is_building(self) -> bool:
        return bool(self._list_builds())

    def _list_builds(self, *options: str) -> list[str]:
        names = self._client.query("ps", *options, f"--filter=label={stage_builder.LABEL}", "--format={{.Names}}")
        return [name for name in names.split() if name.startswith(stage_builder.CONTAINER_PREFIX)]

    def remove(self, images: Collection[Image]) -> dict[str, str]:
        """Remove the images, and what killed builds left. Return the reason for each name that the engine kept."""
        for container in self._list_builds("--all"):
            self._client.try_run("rm", "--volumes", container, timeout=CREATE_TIMEOUT)
        refused = {}
        for image in sorted(images, key=lambda each: -len(each.layers)):
            for name in image.names:
                # --force is never used, since it would take an image from under a container.
                result = self._client.try_run("rmi", name, timeout=CREATE_TIMEOUT)
                if result.exit_code:
                    refused[name] = self._client.explain_error(result.stderr).detail
        return refused


def find_unused(images: Collection[Image], used_names: Collection[str]) -> list[Image]:
    """Return Portside's images that are neither in use nor a stage of one that is, which the next build starts from."""
    tags = set(map(_get_tag, used_names))
    used = [image for image in images if tags.intersection(map(_get_tag, image.names))]
    return [image for image in images if image.names and not any(each.contains(image) for each in used)]


def measure_own_layers(image: Image, images: Collection[Image]) -> int:
    """Return the bytes that the image adds to its nearest parent among `images`."""
    parents = (each.size for each in images if each.layers != image.layers and image.contains(each))
    return max(image.size - max(parents, default=0), 0)
