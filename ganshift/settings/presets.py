"""The defaults that depend on the recipe, the task, the device and the data.

A setting that the user leaves open takes its value from the first preset that applies and has one.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ganshift.config import Settings
from ganshift.config_types import PARTS, PixelFormat
from ganshift.labels.groups import USUALLY_MATCHED
from ganshift.misc.sizes import nominal_size

FAR_BELOW = 0.4  # of the domains' likeness
ALIGNED_FROM = 0.08  # cropped faces have 0.16, selfies 0.04 and horses 0
MOST_ALIGNED = 200  # values; each has templates of about 90,000 weights


class Survey(Protocol):
    """What presets need to know of the training images."""

    @property
    def training_images(self) -> int: ...

    @property
    def grey(self) -> bool: ...

    @property
    def likeness(self) -> float: ...

    @property
    def alignment(self) -> float: ...

    @property
    def heads(self) -> int: ...

    @property
    def formats(self) -> tuple[PixelFormat, ...]: ...


class Facts(NamedTuple):
    """What a preset's conditions and rules read. `settings` holds the values of the presets above it."""

    settings: Settings
    device: str
    survey: Survey | None = None

    @property
    def data(self) -> Survey:
        assert self.survey, "only DATA_PRESETS may read the data"
        return self.survey

    @property
    def pixels(self) -> int:
        return math.prod(self.settings.data.image_size)

    @property
    def side(self) -> int:
        return nominal_size(self.settings.data.image_size)


class Rule(NamedTuple):
    """A value or a condition that is computed. The docs show `text`."""

    text: str
    compute: Callable[[Facts], Any]


class Preset(NamedTuple):
    name: str
    conditions: tuple[Rule, ...]
    values: dict[str, Any]


def _is(key: str, value: object) -> Rule:
    return Rule(f"`{key}` is `{str(value).lower()}`", lambda facts: facts.settings.get(key) == value)


def _needed_parts(facts: Facts) -> tuple[str, ...]:
    model = facts.settings.model
    return PARTS if model.edits_masks else ("editor", "segmenter") if model.guided else ("editor",)


def _cannot_imitate(facts: Facts) -> bool:
    settings = facts.settings
    return bool(
        not settings.model.linear_mapping or settings.custom.mapping or "imitation" in settings.custom.losses
    )


def _cpu_steps(facts: Facts) -> int:
    """About half an hour on two cores at 64 px."""
    steps = 6000 * 64**2 * (1 if facts.side <= 64 else 2) // facts.pixels
    return max(100, min(10_000, round(steps, -2)))


def has_regions(settings: Settings) -> bool:
    """Whether `photo` would edit regions. It can be asked before the presets have had their say."""
    return settings.model.regions if settings.has("model.regions") else settings.task != "domains"


def _is_aligned(facts: Facts) -> bool:
    crops, data = facts.settings.data.load_size, facts.data
    return not crops and data.heads <= MOST_ALIGNED and data.alignment > ALIGNED_FROM


def _photo_length(steps: int) -> Rule:
    return Rule(
        f"{steps:,} up to 128 px, then inversely with the area; 1,000 at least",
        lambda facts: max(1000, round(steps * min(1, 128**2 / facts.pixels), -2)),
    )


def _report_period(facts: Facts) -> int:
    train = facts.settings.train
    return 2000 if train.steps > 20_000 else 1000 if train.recipe == "photo" else 500


PHOTO, FAST, STARGAN2 = (_is("train.recipe", name) for name in ("photo", "fast", "stargan2"))
NOT_PHOTO = Rule("not `photo`", lambda facts: facts.settings.train.recipe != "photo")
CPU = Rule("on a CPU", lambda facts: facts.device == "cpu")
GPU = Rule("on a GPU", lambda facts: facts.device != "cpu")
DOMAINS = Rule("domain folders", lambda facts: facts.settings.task == "domains")
ATTRIBUTES = Rule("attributes or masks", lambda facts: facts.settings.task != "domains")
MASKS = Rule("masks", lambda facts: facts.settings.task == "masks")
BUILT_IN = Rule("a built-in set", lambda facts: bool(facts.settings.data.builtin))
EDITOR = Rule("with an editor", lambda facts: "editor" in facts.settings.model.parts)
SMALL = Rule("under 128 px", lambda facts: facts.side <= 64)
CROPS = Rule("with `data.load_size`", lambda facts: bool(facts.settings.data.load_size))
FAR = Rule("domains far apart in colour", lambda facts: facts.data.likeness < FAR_BELOW)
ALIGNED = Rule(f"images framed alike, at most {MOST_ALIGNED} values, and no `data.load_size`", _is_aligned)
PAIRED = _is("data.paired", True)
DEEP = Rule("images of more than 8-bit colour", lambda facts: bool(facts.data.formats))
REGIONS = _is("model.regions", True)
LOCATES = _is("model.locates", True)
FLIPS = Rule("with `data.flip`", lambda facts: bool(facts.settings.data.flip))
OF_DOMAINS = Rule(
    "an editor without `model.regions`",
    lambda facts: EDITOR.compute(facts) and not facts.settings.model.regions,
)
EDITS_PHOTOS = Rule(
    "an editor of photos learns",
    lambda f: "editor" in f.settings.train.parts and not f.settings.model.edits_masks,
)
MASK_PARTS = Rule("a painter or a segmenter learns", lambda facts: facts.settings.train.parts != ("editor",))
WHOLE_PATH = Rule("a painter learns", lambda facts: "painter" in facts.settings.train.parts)
SEGMENTER = Rule("only a segmenter learns", lambda facts: facts.settings.train.parts == ("segmenter",))

PHOTO_STEPS = 2500  # at 128 px or less: 20 minutes on one core
PHOTO_METHOD = {
    "model.base_width": 16,
    "model.full_size_width": 1,
    "model.sub_pixel": True,
    "train.lr": 3e-3,
    "train.muon": 6,
    "train.beta1": 0.5,
    "train.weight_decay": 0,
    "train.ema_ramp": 0.05,
    "train.schedule": "trapezoid",
    "train.last_share": 0.05,
    "loss.structure": 2,
    "loss.neighbours": 14,
    "loss.smoothing": 0.05,
}
PHOTO_ATTRIBUTES = {
    "data.crop": 0,  # it would move the regions
    "train.lr": 2e-3,
    "train.beta1": 0.6,
    "loss.neighbours": 20,
    "loss.contrast": 3,
    "loss.others_kept": 8,
    "loss.content": 5,
    "loss.structure": 10,
    "loss.style": 5,
}
LOCATING = {
    "model.modulated": True,
    "train.steps": _photo_length(5000),
    "train.ema_ramp": 0.15,  # a long mean evens out the hats and rims that come and go
    "loss.neighbours": 10,
    "loss.contrast": 12,
    "loss.traces": 8,
    "loss.others_kept": 24,
    "loss.content": 4,
    "loss.structure": 8,
    "loss.style": 20,
}
PROBING = {
    "data.matched": USUALLY_MATCHED,
    "loss.probe": 10,
    "loss.contrast": 7,
    "loss.others_kept": 22,
    "loss.structure": 7,
    "loss.style": 30,
}
# The partner says what must stay, and there are no styles.
PHOTO_PAIRS = {
    "model.subjects": False,
    "loss.partner": 30,
    "loss.structure": 0,
    "loss.style": 0,
    "loss.clip_inward": False,
}
FALLING_RATES = {"train.schedule": "cosine", "train.last_share": 0.1}
# In `config`, these have the published values, which `stargan2` keeps.
FAST_METHOD = {
    "train.layer_rates": True,
    "train.beta1": 0.5,
    "train.ema_ramp": 0.1,
    "train.recolour": False,
    "loss.style": 0.1,
}
DOMAIN_NETWORKS = {
    "model.styled_end": True,
    "model.skips": True,
    "model.even_styles": True,
    "model.patch_heads": True,
    "model.linear_mapping": True,
}
DOMAIN_TRAINING = {
    "train.muon": 15,
    "loss.r1": 2,
    "loss.relativistic": True,
    "loss.style_every": 2,
    "loss.imitation": 0.2,
    "loss.through_references": 0.2,
    "loss.cycle": 2,
    "loss.cycle_every": 2,
    "loss.cycle_cell": 4,
    "loss.content": 4,
    "loss.diversity": 3,
    "loss.coarse_diversity": True,
    "loss.classify": 0.5,
}
# An attribute's edit is small and local, unlike a change of domain.
ATTRIBUTE_EDITS = {
    "model.blend": True,
    "loss.cycle": 3,
    "loss.content": 2,
    "loss.content_slack": 0,
    "loss.diversity": 1,
    "loss.classify": 1.5,
}
MASK_EDITS = {"loss.cycle": 5, "loss.content": 0, "loss.diversity": 5, "loss.classify": 1}
GPU_SIZES = {
    "model.base_width": Rule("8,192 / side, from 16 to 64", lambda f: min(64, max(16, 2**13 // f.side))),
    "model.max_width": 256,
    "model.bottlenecks": 2,
    "model.mapping_width": 512,
    "train.steps": 100_000,
}
# Many cheap steps teach more than a few thorough ones.
CPU_SIZES = {
    "model.base_width": 8,
    "model.max_width": 64,
    "train.batch_size": 4,
    "train.steps": Rule("6,000 at 64 px, 3,000 at 128 px, 800 at 256 px; 100 to 10,000", _cpu_steps),
}
NEEDED_PARTS = Rule(
    "`editor`, with `segmenter` for `--FAN` and `--TRAIN_MASK`, and `painter` for the latter", _needed_parts
)
DERIVED = {
    "model.downsamples": Rule("down to 16 px, and 2 at least", lambda f: max(2, f.side.bit_length() - 5)),
    "train.f_lr": Rule("`train.lr` / 100", lambda f: f.settings.train.lr / 100),
    "hardware.recompute": Rule("true from 512 px", lambda f: f.pixels >= 512**2),
}
SLACK = Rule(
    "0.6, and up to 1 for domains far apart in colour",
    lambda facts: round(min(1, max(0.6, 1.2 - facts.data.likeness)), 1),
)
PERIOD = Rule("500, or 1,000 in `photo`; 2,000 in a run of over 20,000 steps", _report_period)
BANDS_OF_DATA = Rule("the most bands of any domain", lambda f: max(each.bands for each in f.data.formats))
CUSTOM_PATCHES = Rule("a custom loss is named `patches`", lambda f: "patches" in f.settings.custom.losses)
NO_IMITATION = Rule("the mapping is not linear, or a custom loss is named `imitation`", _cannot_imitate)

PRESETS = (
    Preset("crops", (CROPS,), {"data.crop": 0}),
    Preset("depth", (), {"data.keep_depth": True}),
    Preset("photo on pairs", (PHOTO, PAIRED), PHOTO_PAIRS),
    Preset("other recipes on pairs", (NOT_PHOTO, PAIRED), {"loss.partner": 10, "loss.diversity": 0}),
    Preset("pairs", (PAIRED,), {"loss.content": 0, "loss.cycle": 0}),
    Preset("parts", (), {"train.parts": NEEDED_PARTS}),
    Preset(
        "photo on a GPU",
        (PHOTO, GPU),
        {"data.image_size": 256, "train.batch_size": 8, "train.steps": 8000, "model.base_width": 32},
    ),
    Preset("photo on a CPU", (PHOTO, CPU), {"data.image_size": 128, "train.batch_size": 4}),
    Preset("photo on attributes", (PHOTO, ATTRIBUTES), {"model.regions": True}),
    Preset(
        "photo's segmenter",
        (PHOTO, SEGMENTER),
        {"train.steps": 1500, "train.beta1": 0.9, "train.lr": 3e-3, "data.crop": 0.5},
    ),
    Preset("photo's painter", (PHOTO, WHOLE_PATH), {"train.steps": _photo_length(2000)}),
    Preset("photo on masks", (PHOTO, MASK_PARTS), FALLING_RATES),
    Preset("regions of photos", (PHOTO, REGIONS, EDITS_PHOTOS), {"model.locates": True}),
    Preset(
        "locating in photos",
        (PHOTO, REGIONS, LOCATES, EDITS_PHOTOS),
        {"model.probes": True, "model.erases": True},
    ),
    Preset("probing", (PHOTO, REGIONS, _is("model.probes", True)), PROBING),
    Preset("locating", (PHOTO, REGIONS, LOCATES), LOCATING),
    Preset("modulated photo", (PHOTO, _is("model.modulated", True)), {"model.demodulate": True}),
    Preset(
        "regions", (PHOTO, REGIONS), PHOTO_ATTRIBUTES | FALLING_RATES | {"train.steps": _photo_length(6000)}
    ),
    Preset("photo", (PHOTO,), PHOTO_METHOD | {"train.steps": _photo_length(PHOTO_STEPS)}),
    # Not in their YAML files, whose values would contradict a run that an earlier release began.
    Preset("shoes", (_is("data.builtin", "shoes"),), {"train.steps": 1400}),
    Preset("portraits", (_is("data.builtin", "portraits"),), {"train.steps": 1800}),
    Preset(
        "networks for built-in data",
        (NOT_PHOTO, BUILT_IN),
        {"model.max_width": 32, "model.bottlenecks": 1, "model.mapping_width": 128},
    ),
    Preset("fast on built-in data", (FAST, BUILT_IN), {"train.lr": 2e-3}),
    Preset("stargan2 on masks", (STARGAN2, MASKS), {"loss.diversity": 20}),
    Preset("fast on masks", (FAST, MASKS), MASK_EDITS),
    Preset("fast on attributes", (FAST, ATTRIBUTES), ATTRIBUTE_EDITS),
    # --FAN chooses what passes the bottleneck.
    Preset("guided", (FAST, DOMAINS, _is("model.guided", True)), {"model.skips": False}),
    Preset("no patch heads", (FAST, DOMAINS, CUSTOM_PATCHES), {"model.patch_heads": False}),
    Preset("networks for domains", (FAST, DOMAINS), DOMAIN_NETWORKS),
    Preset("no imitation", (FAST, DOMAINS, NO_IMITATION), {"loss.imitation": 0}),
    Preset("fast on domains", (FAST, DOMAINS), DOMAIN_TRAINING),
    Preset("fast on a GPU", (FAST, GPU), {"train.lr": 3e-4}),
    Preset("fast", (FAST,), FAST_METHOD | {"train.lr": 1e-3}),
    Preset("images on a GPU", (NOT_PHOTO, GPU), {"data.image_size": 256}),
    Preset("networks on a GPU", (NOT_PHOTO, GPU), GPU_SIZES),
    Preset("images on a CPU", (NOT_PHOTO, CPU), {"data.image_size": 64}),
    Preset("small images on a CPU", (NOT_PHOTO, CPU, SMALL), {"model.base_width": 16, "model.max_width": 32}),
    Preset("networks on a CPU", (NOT_PHOTO, CPU), CPU_SIZES),
    Preset("derived", (NOT_PHOTO,), DERIVED),
)
# These wait for the images, which are read at the size that `PRESETS` choose.
DATA_PRESETS = (
    Preset("aligned", (PHOTO, REGIONS, ALIGNED), {"model.aligned": True}),
    Preset(
        "probing aligned photos",
        (PHOTO, _is("model.probes", True), _is("model.aligned", True)),
        {"model.confines": True, "model.clears": True, "model.warps": True},
    ),
    Preset("symmetric", (PHOTO, LOCATES, _is("model.aligned", True), FLIPS), {"model.symmetric": True}),
    # The whole frame must change. With either of these on, the generator keeps its source's brightness.
    Preset("far domains", (PHOTO, OF_DOMAINS, FAR), {"model.subjects": False, "loss.clip_inward": False}),
    Preset("near domains", (PHOTO, OF_DOMAINS), {"model.subjects": True, "loss.clip_inward": True}),
    Preset(
        "subjects",
        (PHOTO, _is("model.subjects", True)),
        {"loss.content": 5, "loss.style": 4, "loss.cycle": 12},
    ),
    Preset("photo on domains", (PHOTO, OF_DOMAINS), {"loss.small_subject": 0.3, "loss.cycle_crop": 0.5}),
    # A heavier style loss would tint the backgrounds.
    Preset("whole frame", (PHOTO, OF_DOMAINS), {"loss.content": 4, "loss.style": 1.5, "loss.cycle": 20}),
    Preset("slack", (FAST, EDITOR), {"loss.content_slack": SLACK}),
    Preset("deep", (DEEP,), {"data.channels": BANDS_OF_DATA}),
    Preset("grey", (Rule("all images are grey", lambda facts: facts.data.grey),), {"data.channels": 1}),
    Preset("colour", (), {"data.channels": 3}),
    Preset("reports", (), {"eval.every": PERIOD, "log.sample_every": PERIOD}),
)


def keys_given_if(condition: Rule) -> set[str]:
    return {key for each in (*PRESETS, *DATA_PRESETS) if condition in each.conditions for key in each.values}
