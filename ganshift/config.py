"""Every setting, typed and frozen. The docstrings become the reference page."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ganshift.config_types import (
    AbsolutePath,
    Channels,
    Colour,
    Count,
    CustomPart,
    Decay,
    FileFormat,
    Fraction,
    ImageSize,
    Milestones,
    ModelPath,
    Moment,
    NamedCustomParts,
    Names,
    Natural,
    NetworkNames,
    Parts,
    PixelFormats,
    Positive,
    Ranges,
    Resets,
    Scale,
    Sha256,
    Steps,
    StepsOrZero,
    Url,
    Weight,
    Width,
)
from ganshift.misc.files import safe_name

FORMAT_VERSION = 20
EDITORS_NETWORKS = ("generator", "mapping", "style_encoder", "discriminator")
DATA_PLACES = ("root", "builtin", "labels", "partition", "masks")
# Files and commands that still give one of these open, with a warning that names it.
REMOVED_SETTINGS = {
    *("model.locates", "model.probes", "model.erases", "model.clears", "model.demodulate", "model.sub_pixel"),
    *("loss.style_every", "loss.cycle_every", "loss.cycle_cell", "loss.cycle_crop", "loss.coarse_diversity"),
    *("loss.clip_inward", "train.recolour", "data.keep_depth"),
    *("model.confines", "model.warps", "loss.traces", "loss.others_kept", "loss.probe"),
}
FROM_A_LOCK = "the lock "  # how a value's entry in `Settings.sources` starts if a lock gave it


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class DataSettings(Section):
    root: AbsolutePath | None = None
    """The folder of images, with a subfolder per domain unless labels come from elsewhere."""
    builtin: Literal["shoes", "portraits"] | None = None
    """Images that ship with ganshift, used where there is no `root`."""
    name: str = "shoes"
    """Names the run folder. Default: the name of the data set's folder or YAML file."""
    source: str = ""
    """Where to get the data; shown when `root` is missing."""
    url: Url | None = None
    """A zip or tar archive that is downloaded and unpacked into `root`, if that is missing."""
    checksum: Sha256 | None = None
    """That archive's SHA-256."""
    paired: bool = False
    """The two domains' images match: by stem in two folders, or side by side in one file."""
    names: Names = ()
    """What to call the domains in `trainA`, `trainB` and so on, in that order."""
    direction: str | None = None
    """The only way to translate, such as `horse:zebra` or `AtoB`. Default: every way."""
    image_size: ImageSize = (64, 64)
    """`128`, or `96x160` with the height first."""
    load_size: Scale | None = None
    """Train on crops of images scaled to this shorter side, or of unscaled ones with `native`."""
    channels: Channels = 3
    """1 for grey, 3 for colour, 6 for cut-outs. At a high bit depth, the most bands of any domain."""
    value_range: Ranges = {}
    """What values of a high bit depth span: `[0, 4095]`, or a pair by domain. Default: as in the data."""
    formats: PixelFormats = ()
    """Each domain's type, bands and range, as the run found them. Empty for 8-bit images."""
    sampled: Annotated[float, Field(gt=0, le=100)] = 100
    """The percentage of training images to use."""
    held_out: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    """The fraction of images to hold out where there is no `val` folder."""
    crop: Fraction = 0.5
    """How often a training image is cropped at random."""
    flip: Fraction = 0.5
    """How often a training image is mirrored."""
    labels: AbsolutePath | None = None
    """A table with a row per image: CelebA's attribute file, CSV or TSV."""
    partition: AbsolutePath | None = None
    """A table that puts each image in training (0), validation (1) or test (2), as CelebA's does."""
    attributes: Names = ()
    """The groups to use: columns of `labels`, names in `mask_groups`, or `domain` for the subfolders."""
    usual_attributes: Names = ()
    """The groups to use where `attributes` names none. Default: all, if there are eight at most."""
    all_attributes: bool = False
    """Use every group that there is."""
    matched: Names = ()
    """Further columns of `labels` that edits should not change, if it has them."""
    masks: AbsolutePath | None = None
    """The folder of semantic masks, which pair with images by their stems."""
    image_ending: str = ""
    """The end of an image's stem that its mask's lacks."""
    mask_ending: str = ""
    """The end of a mask's stem that its image's lacks. Other files are ignored."""
    classes: Names = ()
    """The masks' classes, in the order of their numbers."""
    class_colours: dict[str, Colour] = {}
    """Each class's colour in colour-coded masks and on sheets: `[255, 136, 0]` or `"#ff8800"`."""
    class_pairs: tuple[tuple[str, str], ...] = ()
    """Left and right classes, which a mirror swaps."""
    mask_groups: dict[str, Names] = {}
    """Groups that are `yes` where one of their classes appears in the mask."""
    edited_classes: dict[str, Names] = {}
    """The classes that each group adds, removes or reshapes. A group without any may change all."""
    kept_classes: Names = ()
    """The classes whose detail `model.guided` keeps."""


class ModelSettings(Section):
    """A method has only some of these, and states their defaults. The others are off."""

    parts: Parts = ("editor",)
    """What the model holds. Default: the parts that learn, and those of the model that it starts from."""
    base_width: Width = 16
    """Channels at full resolution; they grow at each downsampling."""
    style_dim: Width = 64
    """Numbers in a style, per group."""
    latent_dim: Width = 16
    """Numbers in a latent code."""
    edits_masks: bool = False
    """The generator works on semantic masks, not on photos."""
    modulated: bool = False
    """Styles modulate the convolutions' kernels, in place of their normalised outputs."""
    split_style: bool = False
    """Every group but the first gets a quarter of `style_dim`."""
    guided: bool = False
    """Keep the source's fine detail in `data.kept_classes`."""
    backbone_layout: tuple[tuple[Width, Annotated[int, Field(ge=1, le=64)]], ...] = ()
    """The width and depth of each stage of the backbone. Default: as its file has them."""
    full_size_width: Annotated[int, Field(ge=1, le=16)] = 1
    """The generator's channels at full size, in units of `base_width`."""
    subjects: bool = False
    """Start from the source. Without `palettes`, also find the foreground and mostly change that."""
    palettes: bool = False
    """A style only shifts the colours. It suits domains that differ all over the frame, as paintings do."""
    finest_size: Count | None = None
    """A larger picture gets new detail at each scale, up to this many pixels on its shorter side."""
    regions: bool = False
    """Edit attributes: each group changes only the region in which its values differ."""
    aligned: bool = False
    """The images are framed alike, as cropped faces are, so that each region has a fixed place."""
    symmetric: bool = False
    """With `aligned`, the same weights draw the left half and, mirrored, the right half."""
    framing: tuple[Fraction, Fraction, Positive] | None = None
    """Of images of faces: the middle, across and down, and the width of a face, as fractions."""
    max_width: Width = 64
    """The most channels in any layer."""
    downsamples: Annotated[int, Field(ge=0, le=10)] = 2
    """How often the generator halves the image."""
    bottlenecks: Annotated[int, Field(ge=1, le=32)] = 1
    """Blocks at the lowest resolution, on each side of the generator."""
    mapping_width: Width = 128
    """The width of the mapping network, unless it is linear."""
    linear_mapping: bool = False
    """The mapping network is one linear layer for each head."""
    blend: bool = False
    """The generator starts from its source, and changes only where it chooses to."""
    styled_end: bool = False
    """The style sets the generator's last norm too, and with it the colours."""
    skips: bool = False
    """The generator's decoder gets its encoder's features of each size."""
    even_styles: bool = False
    """Random styles and those of references are scaled to one length."""
    patch_heads: bool = False
    """The discriminator also rates each patch of an image."""


class TrainSettings(Section):
    """Where a method states another default, that one counts."""

    recipe: str = "photo"
    """The way to train. Default: `photo`, but `fast` under 64 px, for built-in sets and custom networks."""
    backbone: AbsolutePath | None = None
    """The pretrained ConvNeXt of `photo`, as a safetensors file. Default: downloaded once."""
    backbone_checksum: str | None = None
    """That of the backbone. A lock holds it, so that it repeats its run with no other."""
    parts: Parts = ("editor",)
    """Which of `editor`, `painter` and `segmenter` learn."""
    steps: Steps = 3000
    """The length of the run."""
    batch_size: Count = 8
    """Images in a step, over all workers unless `scaling` says otherwise."""
    patch_size: Annotated[int, Field(ge=32, multiple_of=32)] | None = None
    """Each step sees random squares that are scaled to this size, from close-ups to whole images."""
    lr: Positive = 1e-4
    """The learning rate."""
    f_lr: Positive = 1e-6
    """The mapping network's learning rate, times 500 with `linear_mapping`."""
    schedule: Literal["constant", "linear", "cosine", "trapezoid"] = "constant"
    """How the rates fall to `last_share`. `trapezoid` holds them for half the run, and is then `linear`."""
    warmup: StepsOrZero = 0
    """The learning rates first rise from zero for this long."""
    milestones: Milestones = ()
    """Steps, and a factor on the rates at each. Lines join them, and that course multiplies the schedule."""
    last_share: Fraction = 0.01
    """The fraction of the rates at which a falling schedule ends."""
    schedule_steps: Steps | None = None
    """The schedule's length, after which the rates hold. Default: the length that the run began with."""
    extensions: tuple[tuple[Natural, Count], ...] = ()
    """Each step at which `steps` was changed, with the new length. A lock holds them, to repeat its run."""
    clip_norm: Positive | None = None
    """Shorten each network's gradient to this norm at most."""
    layer_rates: bool = False
    """Scale each layer's rate by how few inputs it has: `lr` holds at 256."""
    muon: Weight = 0.0
    """Inner kernels learn by Muon at this times `lr`; 0 is off. The mask networks do so only in `photo`."""
    beta1: Decay = 0.0
    """The decay of the gradient's mean, in Adam and Muon."""
    beta2: Decay = 0.99
    """Adam's decay of the gradient's square."""
    weight_decay: Weight = 0.0
    """Adam's L2 decay, added to the gradient."""
    ema_decay: Decay = 0.999
    """The decay of the moving average that users get."""
    ema_ramp: Fraction = 0.0
    """The average's half-life is at most this fraction of the steps so far; 0 is off."""
    augment: Annotated[float, Field(ge=0, le=0.8)] = 0.0
    """How often each augmentation hits what the discriminator sees."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Keys every random draw, in every mode."""
    scaling: Literal["fixed", "linear", "sqrt"] = "fixed"
    """With `linear` or `sqrt`, `batch_size` is per worker and the learning rates grow."""
    pretrained_model: ModelPath | None = None
    """The model to start from; in other modes, the model to use."""

    @property
    def lengths(self) -> dict[int, int]:
        """The schedule's length, by the step after which it counts."""
        return {0: self.schedule_steps or self.steps} | dict(self.extensions)


class LossSettings(Section):
    """A method has only some of these, and states their defaults. The others are off."""

    content: Weight = 0.0
    """The weight of the output staying near its source."""
    style: Weight = 0.0
    """The weight of finding the style again in the output."""
    cycle: Weight = 0.0
    """The weight of getting the source back from the output."""
    partner: Weight = 0.0
    """With `data.paired`, the weight of the output matching its true partner."""
    structure: Weight = 0.0
    """The weight of keeping the source's layout, in the backbone's features."""
    neighbours: Weight = 0.0
    """The weight of each patch resembling a real one of the target."""
    small_subject: Fraction = 0.0
    """Beside a foreground that fills less than this fraction of its image, little changes."""
    smoothing: Annotated[float, Field(ge=0, lt=0.5)] = 0.0
    """Label smoothing, which keeps the discriminator from winning."""
    contrast: Weight = 0.0
    """The weight of features moving from their value's mean to the target's."""
    lead_in: bool = False
    """A warm-up pushes edits hard at first. It is off where a starting model knows each one."""
    r1: Weight = 0.0
    """The weight of the discriminator's gradient penalty."""
    r1_every: Count = 1
    """That penalty counts on every n-th step, at n times the weight."""
    relativistic: bool = False
    """Rate each output against a real image of its target, and not alone."""
    imitation: Weight = 0.0
    """The weight of random styles being distributed as those of references are."""
    through_references: Fraction = 0.0
    """The style encoder gets this fraction of its styles' gradient."""
    content_slack: Weight = 0.0
    """`content` is free up to this fraction of the source's distance to the references."""
    diversity: Weight = 0.0
    """The starting weight of two styles giving different outputs."""
    diversity_steps: Steps = 100_000
    """Steps until that weight reaches zero."""
    classify: Weight = 0.0
    """The weight of a cross-entropy over the discriminator's heads."""
    gate: Weight = 0.0
    """The weight of keeping a blending generator's gate from shutting for good."""
    painting: Weight = 0.0
    """The weight of the painter giving the photo back, in pixels and in features."""


class CustomSettings(Section):
    generator: CustomPart | None = None
    """From images and styles to images."""
    mapping: CustomPart | None = None
    """From latent codes to a style per head."""
    style_encoder: CustomPart | None = None
    """From images to a style per head."""
    discriminator: CustomPart | None = None
    """From images to a logit per head."""
    losses: NamedCustomParts = {}
    """Further losses of the generator, by name. `_weight_` weighs each."""
    optimiser: CustomPart | None = None
    """In place of Adam and Muon, for every network."""
    scheduler: CustomPart | None = None
    """A torch scheduler, whose course multiplies that of `train.schedule`."""
    dataset: CustomPart | None = None
    """Images and labels by index, in place of `data.root`."""
    transforms: NamedCustomParts = {}
    """Changes to each training photo on the device, by name and in order."""
    metrics: NamedCustomParts = {}
    """Further scores, by name."""
    loggers: NamedCustomParts = {}
    """Further receivers of the records and sheets, by name."""

    @property
    def networks(self) -> dict[str, dict[str, Any]]:
        return {name: part for name in EDITORS_NETWORKS if (part := getattr(self, name))}


class RestoreSettings(Section):
    at: Moment = "last"
    """Which state of a run folder to use: `last`, `best`, or a checkpoint's step."""
    average: Count = 1
    """Use the mean weights of this many checkpoints, up to that one."""
    networks: NetworkNames = ()
    """The networks to restore; the others start anew. Default: all."""
    strict: bool | None = None
    """Refuse tensors that are missing, unused or of another shape. Default: only in the run's own folder."""
    reset: Resets | None = None
    """Which of `optimisers` and `step` start anew. Default: both with `pretrained_model`, else `nothing`."""
    checksum: str | None = None
    """That of the weights which a run started from. A lock holds it, so that it repeats no other run."""

    @property
    def takes_generator(self) -> bool:
        return not self.networks or "generator" in self.networks


class RunSettings(Section):
    dir: AbsolutePath | None = None
    """The run folder. Default: `runs/<data.name>`."""
    dated: bool = False
    """Start each run in a subfolder that is named after the date and time."""
    steps_per_epoch: Count | None = None
    """What a length in epochs means. Default: the training images over the batch size."""
    cache_dir: AbsolutePath | None = None
    """Where decoded images are kept. Default: the user's cache folder."""
    restart: bool = False
    """Move the old run aside and start anew."""
    allow_changes: bool = False
    """Go on although settings or training files changed."""
    save_every: Steps = 1000
    """Steps between checkpoints."""
    save_minutes: Positive = 10
    """The longest time between checkpoints."""
    keep_checkpoints: Annotated[int, Field(ge=2)] = 3
    """How many checkpoints stay."""
    stop_at: Steps | None = None
    """Save and stop at this step."""
    limit_sec: Positive | None = None
    """Save and stop this many seconds after the start."""


class HardwareSettings(Section):
    gpu: str = "auto"
    """`auto`, `NO_CUDA` or `-1`, `all`, or a list such as `0,1`."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "fp64"] = "auto"
    """`auto` is the fastest safe one in training and in `demo`, and `fp32` in the other modes."""
    accumulate: Count = 1
    """Split each worker's share of the batch in this many parts."""
    deterministic: bool = False
    """Use only GPU kernels that repeat exactly."""
    tf32: bool = True
    """Let float32 training on a GPU use TensorFloat-32."""
    graphs: bool = True
    """Replay training steps as CUDA graphs, once they have agreed with an eager step."""
    compile: bool = False
    """Train through `torch.compile`, but for the R1 pass."""
    recompute: bool = False
    """Save memory by recomputing each block in the backward pass."""
    num_workers: Natural | None = None
    """Threads that decode images. Default: one per core."""
    nproc: Count | None = None
    """Processes to start on this machine. Default: one per listed GPU."""
    nnodes: Count = 1
    """The number of machines."""
    node_rank: Natural = 0
    """This machine's number, from 0."""
    master_addr: str | None = None
    """The address of machine 0."""
    master_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """The port on machine 0. Default: a free one, or 29500 with several machines."""
    backend: Literal["auto", "horovod", "nccl", "gloo"] = "auto"
    """What carries the gradients between workers."""
    timeout: Annotated[float, Field(ge=1, le=86_400)] = 300
    """Training ends if a worker is silent for this many seconds."""


class LogSettings(Section):
    every: Steps = 50
    """Steps between records."""
    sample_every: StepsOrZero = 500
    """Steps between sample sheets; 0 for none."""
    plots: bool = True
    """Draw `losses.png` and `progress.gif`."""
    progress: bool = True
    """Show a live bar on a terminal. Without it, progress comes as plain lines."""
    per_rank: bool = False
    """Write a log for each worker."""
    tensorboard: bool = False
    """Write TensorBoard's event files in the run folder."""
    visdom: bool = False
    """Plot on a Visdom server."""
    visdom_url: str = "http://127.0.0.1:8097"
    """That server's address."""
    wandb: bool = False
    """Log to Weights & Biases."""
    comet: bool = False
    """Log to Comet."""
    project: str = "ganshift"
    """The project's name there, unless their own variable gives one."""


class EvalSettings(Section):
    every: StepsOrZero = 500
    """Steps between quick evaluations in training; 0 for none."""
    patience: Count | None = None
    """Stop after this many evaluations without a new best."""
    judge: str = "dino"
    """DINOv2 for the scores: `dino`, or a folder with a copy. `none` does without it and Inception."""
    rivals: tuple[ModelPath, ...] = ()
    """Further models, which `eval` and `test` show beside the first."""
    features: str = "classifier"
    """Of the further distances: `classifier`, `dino`, `inception`, or a file (from the current folder)."""
    lpips: bool = False
    """Measure diversity with LPIPS too."""
    styles: Annotated[int, Field(ge=1, le=100)] = 10
    """Outputs per source, target and kind of style."""
    sources: Count | None = None
    """The most held-out images to translate, per value. Default: 1,000, or 100 for attributes."""
    batch_size: Count | None = None
    """Images in one pass. It changes scores only through `eval.steps`. Default: up to 32, by size."""
    steps: Count | None = None
    """Translate at most this many batches per value, in training's quick evaluation too."""
    num_workers: Natural | None = None
    """Threads that decode images in `eval` and `test`. Default: `hardware.num_workers`."""
    reals: Count = 50_000
    """The most real images to compare with, per value; and the most from each of two folders."""
    real: AbsolutePath | None = None
    """A folder of real images, to score `fake` against."""
    fake: AbsolutePath | None = None
    """A folder of generated images."""
    source: AbsolutePath | None = None
    """The folder of their sources, matched by stem. It adds gap closed and structure lost."""


class DemoSettings(Section):
    input: AbsolutePath | None = None
    """The image, video or folder to translate."""
    reference: AbsolutePath | None = None
    """The image or folder to take styles from."""
    group_references: dict[str, AbsolutePath] = {}
    """An image or folder for each group that has a reference of its own."""
    mask: AbsolutePath | None = None
    """The inputs' masks: a file, or a folder that pairs with them by stem."""
    region: AbsolutePath | None = None
    """Translate only where this mask is white: a file, or a folder that pairs with the inputs by stem."""
    keep: AbsolutePath | None = None
    """The inverse: the inputs stay as they are where this mask is white."""
    label: str | None = None
    """What the inputs show, written like a target."""
    crop_face: bool | None = None
    """Translate only the largest face. Default: a model of faces edits every face, and others the picture."""
    target: str | None = None
    """What to translate to. Default: each value in turn."""
    samples: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Random styles per input. Default: the target's typical style, or one random style with `--seed`."""
    strength: Fraction = 1.0
    """How far to go from the input (0) to its translation (1)."""
    work_size: Scale | None = None
    """The shorter side at which the networks see an input. Default: the scale of training."""
    native: bool = False
    """Run the networks at the input's full resolution."""
    detail: bool = True
    """Carry the input's fine detail into the result."""
    format: FileFormat = "png"
    """Of stills: `png`, `jpg`, `webp`, `tif`, or the `same` as the input. Default: `png`, or else `tif`."""
    glide: bool = False
    """For each still image, write one GIF that glides through the styles."""
    web: bool = False
    """Serve a page, and `POST /translate`, on 127.0.0.1."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Its port. Default: the first free one from 7860."""


class OutputSettings(Section):
    dir: AbsolutePath | None = None
    """The folder for results, or the file for a single one. Default: in the run folder, else `results`."""
    overwrite: bool = False
    """Replace the results of another model, seed or input."""
    share_sheet: bool = False
    """`export` adds real held-out images and their translations to the folder to share."""


class InspectSettings(Section):
    modules: bool = False
    """Print each network's layers, with their numbers of weights."""
    tensors: bool = False
    """Print the name, shape and statistics of every tensor in the networks' state."""
    anomalies: bool = False
    """Stop at the first operation whose gradient is NaN, and say where it was called. It is slow."""
    profile: bool = False
    """Trace the time and memory of a few training steps."""
    profile_steps: Count = 8
    """How many. Two steps go before them, to warm up."""


class Settings(Section):
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    loss: LossSettings = LossSettings()
    custom: CustomSettings = CustomSettings()
    restore: RestoreSettings = RestoreSettings()
    run: RunSettings = RunSettings()
    hardware: HardwareSettings = HardwareSettings()
    log: LogSettings = LogSettings()
    eval: EvalSettings = EvalSettings()
    demo: DemoSettings = DemoSettings()
    output: OutputSettings = OutputSettings()
    inspect: InspectSettings = InspectSettings()
    in_epochs: dict[str, Any] = Field(default={}, exclude=True)
    """Lengths by `section.key` that wait for the size of the data."""
    sources: dict[str, str] = Field(default={}, exclude=True)
    """By `section.key`, the flag, file or default that gave the value."""

    def flat(self, *, only_set: bool = False) -> dict[str, Any]:
        """Plain values by `section.key`; with `only_set`, those that some layer gave."""
        return _flatten(self.model_dump(mode="json", exclude_unset=only_set))

    def get(self, key: str) -> Any:
        section, _, name = key.partition(".")
        return getattr(getattr(self, section), name)

    def replace(self, values: Mapping[str, Any], source: str | None = None) -> "Settings":
        waiting = {key: value for key, value in self.in_epochs.items() if key not in values}
        sources = self.sources | (dict.fromkeys(values, source) if source else {})
        tree = nest({**self.flat(only_set=True), **values})
        return Settings.model_validate({**tree, "in_epochs": waiting, "sources": sources})

    def without(self, keys: Collection[str]) -> "Settings":
        """As if no layer had given them."""
        given, waiting, sources = (
            {key: value for key, value in each.items() if key not in keys}
            for each in (self.flat(only_set=True), self.in_epochs, self.sources)
        )
        return Settings.model_validate({**nest(given), "in_epochs": waiting, "sources": sources})

    def chose(self, key: str) -> bool:
        """Whether the user asked for this setting. A lock's only come along."""
        return self.has(key) and not self.sources.get(key, "").startswith(FROM_A_LOCK)

    @property
    def task(self) -> Literal["domains", "attributes", "masks"]:
        """What the editor changes."""
        if self.model.edits_masks:
            return "masks"
        labelled = self.data.labels or self.data.mask_groups or self.data.builtin == "portraits"
        return "attributes" if labelled else "domains"

    @property
    def run_dir(self) -> Path:
        return self.run.dir or Path.cwd() / "runs" / safe_name(self.data.name)

    @property
    def needs_masks(self) -> bool:
        """To train. Groups that are derived from masks need them too."""
        return self.model.edits_masks or self.model.guided or self.train.parts != ("editor",)

    def fill(self, values: Mapping[str, Any], source: str | None = None) -> "Settings":
        """Takes `values` as defaults: what is already set stays."""
        return self.replace({key: value for key, value in values.items() if not self.has(key)}, source)

    def has(self, key: str) -> bool:
        """Whether some layer gave this setting."""
        section, _, name = key.partition(".")
        return name in getattr(self, section).model_fields_set or key in self.in_epochs


SECTIONS = tuple(Settings().model_dump())


def _flatten(tree: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {f"{name}.{key}": value for name, section in tree.items() for key, value in section.items()}


def nest(flat: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    tree: dict[str, dict[str, Any]] = {}
    for name, value in flat.items():
        section, _, key = name.partition(".")
        tree.setdefault(section, {})[key] = value
    return tree
