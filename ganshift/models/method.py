"""What a method offers to the rest of ganshift, and what it gets in return.

Images are (samples, channels, height, width) in [-1, 1], or one-hot masks. Labels are (samples, groups).
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor, nn

from ganshift.config import Settings
from ganshift.labels.groups import Groups
from ganshift.misc.sizes import even_shares
from ganshift.models.architecture import Architecture
from ganshift.models.networks import Networks
from ganshift.settings.resolve import Defaults, Plan

Losses = dict[str, Tensor]
Terms = dict[str, tuple[float | Tensor, Tensor]]
"""By name, a weight and a loss. Each loss is a mean over the samples and compares nothing across them,
so that it does not depend on how a batch is shared out."""
Fake = TypeVar("Fake")


@dataclass(frozen=True, eq=False)
class Batch:
    first: int
    """The index of its first sample in the global batch."""
    source: Tensor
    """What the generator sees: photos, or one-hot masks."""
    source_label: Tensor
    target_label: Tensor
    references: Tensor
    """(samples, 2, channels, height, width), with the target's values in the edited groups."""
    codes: Tensor
    """(samples, 2, latent_dim)."""
    augments: Tensor
    """(samples, 2, n) uniform numbers, for the real and the fake that the discriminator sees."""
    edited: Tensor | None = None
    """(samples, groups) truth values. Without it, every group is edited."""
    photo: Tensor | None = None
    mask: Tensor | None = None
    """The source as a photo and as a one-hot mask, where the data has masks."""

    def __len__(self) -> int:
        return len(self.source)

    def photo_and_mask(self) -> tuple[Tensor, Tensor]:
        assert self.photo is not None
        assert self.mask is not None
        return self.photo, self.mask

    def only_edited(self, style: Tensor, arch: Architecture) -> Tensor:
        """Zeros are the style of a group that stays as it is."""
        if self.edited is None:
            return style
        parts = style.split(arch.style_dims, 1)
        return torch.cat([part * self.edited[:, group, None] for group, part in enumerate(parts)], 1)

    def split(self, most: int) -> list["Batch"]:
        """Parts of at most `most` samples. A batch that fits is its own only part."""
        if len(self) <= most:
            return [self]
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        return [
            Batch(self.first + part.start, **{k: v[part.start : part.stop] for k, v in tensors.items()})
            for part in even_shares(len(self), -(-len(self) // most))
        ]


class Step(Protocol):
    """One step of training, on this worker's share of the batch."""

    batch: Batch
    number: int
    """From 1. A branch on it must show in `kind_of_step`, and a number that follows it is `scheduled`."""

    def update(self, names: Sequence[str], objective: Callable[[Batch], Terms]) -> Losses:
        """Moves the named networks to lower the weighted sum. `objective` may get the batch in parts."""

    def scheduled(self, course: Callable[[int], float]) -> float | Tensor:
        """The value of `course` at this step, in a form that a CUDA graph does not freeze."""

    def with_custom_losses(
        self, terms: Terms, batch: Batch, output: Tensor, source: Tensor, style: Tensor
    ) -> Terms:
        """The generator's `terms`, and the user's own."""

    def input_gradient(self, output: Tensor, image: Tensor) -> Tensor:
        """The gradient of `output` by `image`, ready to be differentiated again in any precision."""


class SharedFake(Generic[Fake]):
    """One pass of the generator for the discriminator's updates, and then for its own.

    It is kept only if the batch is in one part: keeping each part's graph would take
    the memory that splitting is meant to save.
    """

    def __init__(self, batch: Batch, generate: Callable[[Batch], Fake]) -> None:
        self._batch, self._generate = batch, generate
        self._kept: Fake | None = None

    def peek(self, part: Batch) -> Fake:
        whole = part is self._batch
        with torch.set_grad_enabled(whole):
            fake = self.take(part)
        self._kept = fake if whole else None
        return fake

    def take(self, part: Batch) -> Fake:
        """For a backward pass, which uses the graph up."""
        kept = self._kept if part is self._batch else None
        self._kept = None
        return kept or self._generate(part)


class Sampling(NamedTuple):
    """How a source gets its references. Without any of these, they show a target that is drawn at random."""

    mutual: bool = False
    """Samples 2n and 2n + 1 are each other's references, which saves encoding them."""
    matched: bool = False
    """They also agree in the groups that are not edited, where they can."""


class Examples(Protocol):
    """Training images on the device, to measure before the first step."""

    def examples(self, count: int, group: int | None = None) -> Iterator[Batch]:
        """With a `group`, pairs that differ in it alone."""

    def first_images(self, count: int) -> list[Tensor]:
        """Of each domain, in an order that is random but stable."""


class Start(NamedTuple):
    """The stored model that a run begins from."""

    arch: Architecture
    tensors: Mapping[str, Tensor]
    renamed: bool = False
    """Its domains got the run's names by their letters, so they may have held other images."""


class Optimisation(NamedTuple):
    """How one network departs from the `train` settings."""

    lr_multiplier: float = 1
    muon: bool = True
    """Whether `train.muon` applies to it."""
    weight_decays: Mapping[Tensor, float] = {}
    """Decoupled ones, for single weights."""


class Method:
    """A way to train. It needs `defaults`, `networks` and `step`, and the rest is optional.

    The class speaks before there are networks. An instance trains them.
    """

    title: ClassVar[str] = "a method of your own"
    defaults: ClassVar[Defaults] = {}
    """Its settings as a run on a CPU has them. It has no other `model` and `loss` settings than these."""
    gpu_defaults: ClassVar[Defaults] = {}
    parts: ClassVar[tuple[str, ...]] = ("editor",)
    """Those of `train.parts` that its step trains."""
    has_backbone: ClassVar[bool] = False
    """Whether `generator.backbone` takes pretrained weights before the first step."""
    takes_custom_networks: ClassVar[bool] = False
    weightless: ClassVar[tuple[str, ...]] = ()
    """The `model` settings that change its pictures and no tensor's shape. A warm start names a change."""

    @classmethod
    def applies(cls, settings: Settings) -> bool:
        """Whether a run of its recipe uses it."""
        return True

    @classmethod
    def choose_size(cls, plan: Plan, usual_size: Callable[[], int]) -> None:
        """Changes its defaults before the images are read. `usual_size` gives their median shorter side."""

    @classmethod
    def adapt(cls, plan: Plan) -> None:
        """Changes its defaults to suit the data. The page of settings shows this docstring."""

    @classmethod
    def after(cls, start: Architecture, settings: Settings, groups: Groups) -> Defaults:
        """What a run changes because it begins from a stored model."""
        return {}

    @classmethod
    def networks(cls, arch: Architecture, networks: Networks) -> None:
        """Adds those that a model file holds. Their buffers must not change after `fit_statistics`."""
        raise NotImplementedError

    @classmethod
    def discriminators(cls, arch: Architecture, networks: Networks) -> None:
        """Adds the networks that only training needs."""

    @classmethod
    def initialise(cls, networks: Networks, seed: int) -> None:
        """Replaces the first weights that the networks have chosen themselves."""

    @classmethod
    def describe(cls, arch: Architecture) -> str:
        """Its networks in a few words."""
        return cls.title

    @classmethod
    def sampling(cls, arch: Architecture) -> Sampling:
        return Sampling()

    def __init__(self, networks: Networks, settings: Settings) -> None:
        self.nets, self.arch, self.settings = networks, networks.arch, settings

    def fit_statistics(self, data: Examples, start: Start | None) -> None:
        """Fills the buffers. The weights of the `start` are copied over them afterwards."""

    def refit_statistics(self, data: Examples, start: Start | None) -> None:
        """Fills the buffers that depend on those weights, or that must follow new data."""

    def optimisation(self) -> dict[str, Optimisation]:
        """By network."""
        return {}

    def passes_to_compile(self) -> list[tuple[nn.Module, str]]:
        """The networks' methods that `hardware.compile` is for."""
        return []

    def step(self, step: Step) -> dict[str, Losses]:
        """The losses of each update, under the name that the records give it."""
        raise NotImplementedError

    def kind_of_step(self, number: int) -> Hashable:
        """Steps of one kind launch the same kernels, so that a GPU can replay them."""
        return None
