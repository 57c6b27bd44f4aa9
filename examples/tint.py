"""A toy method: it gives each picture the mean colour of its target. docs/extending.md explains it."""

from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.models.architecture import Architecture
from ganshift.models.method import Batch, Losses, Method, Step, Terms
from ganshift.models.networks import Generator, Networks, Output
from ganshift.settings.resolve import Defaults


class Recolour(Generator):
    def decode(self, content: Tensor, style: Tensor) -> Output:
        return Output(content + (style - content.mean((2, 3)))[:, :, None, None])


class MeanColour(nn.Module):
    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        return image.mean((2, 3))


class Palette(nn.Module):
    def __init__(self, domains: int) -> None:
        super().__init__()
        self.colours = nn.Embedding(domains, 3)

    def forward(self, code: Tensor, label: Tensor) -> Tensor:
        return self.colours(label[:, 0])


class Tint(Method):
    defaults: ClassVar[Defaults] = {
        "model.style_dim": 3,
        "train.steps": 100,
        "train.f_lr": 0.1,
        "train.ema_decay": 0.8,
        "loss.style": 1,
    }

    @classmethod
    def networks(cls, arch: Architecture, networks: Networks) -> None:
        networks.generator, networks.mapping, networks.style_encoder = (
            Recolour(),
            Palette(arch.heads),
            MeanColour(),
        )

    def step(self, step: Step) -> dict[str, Losses]:
        return {"g": step.update(["mapping"], self.terms)}

    def terms(self, batch: Batch) -> Terms:
        drawn = self.nets.mapping(batch.codes[:, 0], batch.target_label)
        read = self.nets.style_encoder(batch.references[:, 0], batch.target_label)
        return {"style": (self.settings.loss.style, F.mse_loss(drawn, read))}
