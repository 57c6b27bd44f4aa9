"""The table of methods, and building networks by it."""

import torch

from ganshift.config import Settings
from ganshift.misc.errors import UserError, did_you_mean, listing
from ganshift.models.architecture import Architecture
from ganshift.models.masks.from_scratch import MasksFromScratch
from ganshift.models.masks.on_backbone import MasksOnBackbone
from ganshift.models.method import Method
from ganshift.models.networks import Networks
from ganshift.models.photo.attributes.method import PhotoOnAttributes
from ganshift.models.photo.domains.method import PhotoOnDomains
from ganshift.models.stargan2.method import Fast, StarGANv2

RECIPES: dict[str, tuple[type[Method], ...]] = {
    "photo": (PhotoOnDomains, PhotoOnAttributes, MasksOnBackbone),
    "fast": (Fast, MasksFromScratch),
    "stargan2": (StarGANv2, MasksFromScratch),
}
"""What `--recipe` takes. A run uses those of its methods that apply, and the first is its editor's."""
PHOTO_FROM = 64  # pixels
CAUTIONS = {"fast": "That recipe is for small, simple images, and does poorly on photos."}


def default_recipe(asked: Settings) -> tuple[str, str | None]:
    """And what makes it the default, unless it is the usual one."""
    if asked.data.builtin:
        return "fast", f"the built-in {asked.data.builtin}"
    if min(asked.data.image_size) < PHOTO_FROM:
        return "fast", f"images under {PHOTO_FROM} px"
    return ("fast", "custom networks") if asked.custom.networks else ("photo", None)


def methods_in(recipe: str) -> tuple[type[Method], ...]:
    if recipe not in RECIPES:
        raise UserError(
            f"--recipe takes {listing(list(RECIPES))}, not '{recipe}'.{did_you_mean(recipe, RECIPES)}"
        )
    return RECIPES[recipe]


def methods_for(settings: Settings) -> list[type[Method]]:
    recipe = settings.train.recipe
    methods = [each for each in methods_in(recipe) if each.applies(settings)]
    if lacking := set(settings.model.parts).difference(*(each.parts for each in methods)):
        raise UserError(f"The recipe {recipe} has no {listing(sorted(lacking))}.")
    if settings.custom.networks and not methods[0].takes_custom_networks:
        raise UserError(
            f"The recipe {recipe} takes no custom networks. Use --recipe fast, and a model of that recipe."
        )
    return methods


def methods_of(arch: Architecture) -> list[type[Method]]:
    return methods_for(Settings(model=arch.model).replace({"train.recipe": arch.recipe}))


def share_networks(recipe: str, other: str) -> bool:
    """Whether a run can change from one to the other."""
    first, second = (methods_in(each)[0] for each in (recipe, other))
    return issubclass(first, second) or issubclass(second, first)


def remedy_for(keys: list[str], settings: Settings) -> str:
    """For `keys` that the run's methods do not have."""
    owners = [(name, each) for name, own in RECIPES.items() for each in own if keys[0] in each.defaults]
    if not owners:
        return "Leave that out. docs/settings.md lists the settings of each method."
    if same := [each.title for name, each in owners if name == settings.train.recipe]:
        return f"Leave that out: it is for {same[0]}."
    recipe = owners[0][0]
    return (
        f"Leave that out, or start a new run with --recipe {recipe}, in another --run_dir or with --restart. "
        f"{CAUTIONS.get(recipe, '')}"
    ).strip()


def build_networks(arch: Architecture) -> Networks:
    """Those that a model file holds."""
    networks = Networks(arch)
    for method in methods_of(arch):
        method.networks(arch, networks)
    return networks


def build_for_training(arch: Architecture, seed: int) -> Networks:
    """With the discriminators, and first weights that depend on `seed` alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        networks = build_networks(arch)
        for method in methods_of(arch):
            method.discriminators(arch, networks)
        methods_of(arch)[0].initialise(networks, seed)
    return networks
