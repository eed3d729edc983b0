"""Finds and removes the engines' images that nothing uses."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from portside import agents, engines
from portside.domain.sandbox import EngineTarget
from portside.engines.base import ImageSpec
from portside.engines.container.settings import OWNER
from portside.engines.image import store
from portside.engines.image.store import Image, ImageStore
from portside.engines.labels import get_owner_id
from portside.errors import Failure
from portside.flows.cleanup.in_use import StateFolder, list_variants
from portside.flows.deploy import agent_settings
from portside.flows.deploy.install import build_spec


@dataclass(frozen=True)
class UnusedImages:
    store: ImageStore
    unused: list[Image]
    present: list[Image]

    def measure(self, remaining: Collection[Image]) -> Iterator[tuple[Image, int]]:
        """Yield each unused image with the bytes that it frees. A layer that a remaining image has frees none."""
        for image in self.unused:
            is_shared = any(each.contains(image) for each in remaining)
            yield image, 0 if is_shared else store.measure_own_layers(image, self.present)


@dataclass
class ImageSurvey:
    found: list[UnusedImages] = field(default_factory=list)
    # One for each engine that has a sandbox and is unreachable.
    failures: list[Failure] = field(default_factory=list)
    # Why the images of any other engine stay.
    notes: list[str] = field(default_factory=list)


def list_targets(folder: StateFolder) -> list[EngineTarget]:
    """Return each engine that has a sandbox of this state folder, once."""
    variants = (one for sandbox in folder.sandboxes for one in list_variants(sandbox) if one.has_engine)
    by_settings = {(one.engine, *sorted(one.record.engine_config.settings.items())): one for one in variants}
    return [one.engine_target for one in by_settings.values()]


def _list_used_names(folders: Collection[StateFolder]) -> set[str]:
    names: set[str] = set()
    # Planning an image reads all of Portside's source, and a fleet has few different ones.
    planned: set[tuple[object, ...]] = set()
    for folder in folders:
        for one in (one for sandbox in folder.sandboxes for one in list_variants(sandbox)):
            engine, agent, config = folder.services.engine(one), agents.find(one.agent), one.record.engine_config
            names.add(config.image)
            if not (agent and engine.uses_images):
                continue
            spec = build_spec(
                folder.services, agent, one.record.agent_version, agent_settings.list_image_channels(one), one
            )
            # Until it is built, a sandbox reaches its home through the image with no agent.
            for each in (spec,) if one.is_built else (spec, ImageSpec()):
                if (key := (one.engine, each, *config.settings.items())) not in planned:
                    planned.add(key)
                    names.update(engine.list_stages(each))
    return names


def find_unused(own: StateFolder, keepers: Collection[StateFolder]) -> ImageSurvey:
    """Return the images that no sandbox of `keepers` uses.

    The engines that this shell selects are asked too, since images outlast the sandboxes that they were built for.
    """
    used, targets = _list_used_names(keepers), list_targets(own)
    owners = {get_owner_id(each.path) for each in (own, *keepers)}
    owners |= {one.engine_config.settings.get(OWNER, "") for each in (own, *keepers) for one in list_targets(each)}
    survey, seen = ImageSurvey(), set[object]()
    for target in (*targets, *map(EngineTarget, engines.LOCAL)):
        engine = engines.get(target.engine, own.path, target.engine_config)
        if not (target in targets or engine.may_hold_leftovers()) or (images := engine.open_image_store()) is None:
            continue
        try:
            present = images.list_images()
            # Two sets of variables may lead to one engine.
            if (key := (target.engine, *present)) in seen or not (unused := store.find_unused(present, used)):
                continue
            seen.add(key)
            if images.is_building() or images.list_owners() - owners:
                survey.notes.append(f"The images in {images.title} stay, since a Portside with another cache uses it.")
            else:
                survey.found.append(UnusedImages(images, unused, present))
        except Failure as failure:
            if target in targets:
                survey.failures.append(failure)
            elif not any(each.engine == target.engine for each in targets):
                survey.notes.append(
                    f"{images.title} has no sandbox and does not answer, so its images are not checked."
                )
    return survey
