"""What the methods of `photo` have in common: the backbone, and most defaults."""

import math
from typing import ClassVar

import torch
from torch import nn

from ganshift.config import Settings
from ganshift.misc.errors import UserError
from ganshift.models.architecture import Architecture
from ganshift.models.method import Examples, Method, Start
from ganshift.models.networks import Generator, Networks
from ganshift.models.photo.backbone import STANDARDISED_BY, STRIDES, Backbone
from ganshift.settings.resolve import Defaults, Plan

G, D = "generator", "discriminator"
SMALLEST_STYLE = 8


class Photo(Method):
    defaults: ClassVar[Defaults] = {
        "data.image_size": 128,
        "model.backbone_layout": (),
        "model.base_width": 16,
        "model.full_size_width": 1,
        "model.style_dim": 64,
        "model.latent_dim": 16,
        "model.regions": False,
        "model.edits_masks": False,
        "model.modulated": False,
        "model.split_style": False,
        "model.guided": False,
        "train.backbone": None,
        "train.steps": 2500,
        "train.batch_size": 4,
        "train.lr": 3e-3,
        "train.muon": 6,
        "train.beta1": 0.5,
        "train.ema_ramp": 0.05,
        "train.schedule": "trapezoid",
        "train.last_share": 0.05,
        "loss.smoothing": 0.05,
        "log.sample_every": 1000,
        "eval.every": 1000,
    }
    has_backbone = True

    @classmethod
    def adapt(cls, plan: Plan) -> None:
        """On a CPU, whole images over 128 px get fewer steps."""
        suggest_steps(plan, plan.settings.train.steps)

    @classmethod
    def networks(cls, arch: Architecture, networks: Networks) -> None:
        """All parts share one backbone, which every model file holds as `generator.backbone`."""
        if min(arch.image_size) < STRIDES[-1] or arch.model.style_dim < SMALLEST_STYLE:
            raise UserError(
                f"The recipe photo needs images of {STRIDES[-1]} px or more, and a model.style_dim of "
                f"{SMALLEST_STYLE} or more. Use --recipe fast, and a model of that recipe."
            )
        if arch.has_editor:
            networks.generator, networks.mapping, networks.style_encoder = cls._editor(arch)
        else:
            networks.generator = nn.ModuleDict({"backbone": Backbone(arch.model.backbone_layout)})

    @classmethod
    def _editor(cls, arch: Architecture) -> tuple[Generator, nn.Module, nn.Module]:
        raise NotImplementedError

    @classmethod
    def describe(cls, arch: Architecture) -> str:
        return f"base width {arch.model.base_width}, on a frozen ConvNeXt"

    def fit_statistics(self, data: Examples, start: Start | None) -> None:
        """Every part of a starting model reads features at that model's scale."""
        backbone = self.nets.generator.backbone
        if start:
            names = backbone.state_dict()
            backbone.load_state_dict({name: start.tensors[f"generator.backbone.{name}"] for name in names})
        else:
            batches = data.examples(STANDARDISED_BY)
            backbone.standardise([torch.cat([b.source if b.photo is None else b.photo for b in batches])])

    def passes_to_compile(self) -> list[tuple[nn.Module, str]]:
        generator = self.nets.generator
        own = [(generator, "encode"), (generator, "generate"), (generator.backbone, "forward")]
        return [*own, (self.nets.discriminator, "all_heads")]


def has_regions(settings: Settings) -> bool:
    """`model.regions`, which follows the task where it is left open."""
    return settings.model.regions if settings.has("model.regions") else settings.task != "domains"


def suggest_steps(plan: Plan, at_128_px: int) -> None:
    """On a CPU, larger images get as many pixels in all, but 1,000 steps at least."""
    if not plan.settings.train.patch_size:
        fraction = 1 if plan.on_gpu else min(1, 128**2 / math.prod(plan.settings.data.image_size))
        plan.suggest("this data", {"train.steps": max(1000, round(at_128_px * fraction, -2))})
