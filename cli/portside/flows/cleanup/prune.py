"""`agents prune`: removes the installs and images that no sandbox or snapshot uses."""

from collections.abc import Collection
from dataclasses import dataclass, field

from portside import debug
from portside.errors import Failure
from portside.flows.cleanup import cache, images, in_use
from portside.flows.cleanup.images import UnusedImages
from portside.flows.cleanup.in_use import StateFolder
from portside.flows.cleanup.trees import SpaceCounter
from portside.flows.core import cache_users
from portside.flows.core.context import Context
from portside.supervisor.client import control


@dataclass(frozen=True)
class Removal:
    # `cache`, or an engine's name.
    place: str
    name: str
    size: int


@dataclass
class PruneResult:
    removed: list[Removal] = field(default_factory=list)
    # Why something was not looked at.
    failures: list[Failure] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(each.size for each in self.removed)


def prune(context: Context, *, dry_run: bool) -> PruneResult:
    with cache_users.exclude_installs(context):
        own = in_use.read_own(context.services)
        return remove_unused(context, own, [own, *in_use.read_others(context.services)], dry_run=dry_run)


def remove_unused(
    context: Context, own: StateFolder, keepers: Collection[StateFolder], *, dry_run: bool = False
) -> PruneResult:
    """Remove what the sandboxes of `keepers` do not use. The caller keeps installs out."""
    result = PruneResult()
    if failure := _find_outdated(keepers):
        result.failures.append(failure)
    else:
        _prune_cache(context, keepers, result, dry_run=dry_run)
    survey = images.find_unused(own, keepers)
    for note in survey.notes:
        context.prompter.say(note)
    for each in survey.found:
        try:
            _prune_images(context, each, result, dry_run=dry_run)
        except Failure as failure:
            survey.failures.append(failure)
    by_text = {failure.text: failure for failure in survey.failures}
    result.failures += [failure.reword(prefix="Some images are not checked. ") for failure in by_text.values()]
    if result.removed and not dry_run:
        debug.log_change(f"Pruned {len(result.removed)} installs and images")
    return result


def _find_outdated(folders: Collection[StateFolder]) -> Failure | None:
    """An outdated supervisor restarts its agent from the folders of its own release, which this one cannot name."""
    for folder in folders:
        for sandbox in folder.sandboxes:
            if not sandbox.has_image and control.is_outdated(folder.services, sandbox):
                summary = f"The cache is not pruned, since an earlier Portside still runs {sandbox.name} from it."
                remedy = f"Run `portside restart {sandbox.name}`, then try again."
                return Failure(summary, remedy, detail=f"Its state folder is {folder.path}.")
    return None


def _prune_cache(context: Context, keepers: Collection[StateFolder], result: PruneResult, *, dry_run: bool) -> None:
    root, counter = context.services.cache, SpaceCounter()
    unused = cache.find_unused(root, cache.list_needed(root, keepers) | cache.list_running(root))
    result.removed += [Removal("cache", entry.name, counter.add(entry.paths)) for entry in unused]
    if not dry_run:
        cache.remove(root, unused)


def _prune_images(context: Context, found: UnusedImages, result: PruneResult, *, dry_run: bool) -> None:
    refused, remaining = {}, [image for image in found.present if image not in found.unused]
    if not dry_run:
        with context.prompter.working(f"Removing images from {found.store.title}"):
            refused = found.store.remove(found.unused)
            remaining = found.store.list_images()
    for name, reason in refused.items():
        context.prompter.warn(f"{found.store.title} keeps the image {name}.", detail=reason)
    for image, size in found.measure(remaining):
        if refused.keys().isdisjoint(image.names):
            result.removed.append(Removal(found.store.title.lower(), image.names[0].rpartition("/")[2], size))
