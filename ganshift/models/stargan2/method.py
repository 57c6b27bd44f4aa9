"""The defaults and the step of StarGAN v2 (Choi et al. 2020), and of `fast`."""

import math
from collections.abc import Hashable
from functools import partial
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganshift.config import Settings
from ganshift.misc.errors import UserError
from ganshift.misc.sizes import format_size, nominal_size
from ganshift.models.architecture import Architecture
from ganshift.models.layers import HeadLinear, PickHeads, fan_in
from ganshift.models.method import Batch, Losses, Method, Optimisation, SharedFake, Step, Terms
from ganshift.models.networks import Networks
from ganshift.models.stargan2 import losses
from ganshift.models.stargan2.blocks import ResidualBlock, most_downsamplings
from ganshift.models.stargan2.custom import CustomGenerator, CustomHeads, CustomNetwork
from ganshift.models.stargan2.losses import Fake, latent_style, mixed_style, over_groups, reference_style
from ganshift.models.stargan2.networks import (
    ImageReader,
    LinearMapping,
    Mapping,
    PatchDiscriminator,
    PickStyle,
    ResidualGenerator,
)
from ganshift.settings.resolve import Defaults, Plan

G, M, E, D = "generator", "mapping", "style_encoder", "discriminator"
REAL, FAKE = 0, 1
COARSE_CELLS, CYCLE_CELL = 8, 4  # along the shorter side; and in pixels


class StarGANv2(Method):
    """As published, with networks that suit the device."""

    title = "stargan2"
    defaults: ClassVar[Defaults] = {
        "data.image_size": 64,
        "model.base_width": 16,
        "model.max_width": 32,
        "model.downsamples": 2,
        "model.bottlenecks": 1,
        "model.mapping_width": 128,
        "model.style_dim": 64,
        "model.latent_dim": 16,
        "model.edits_masks": False,
        "model.modulated": False,
        "model.split_style": False,
        "model.guided": False,
        "model.blend": False,
        "model.styled_end": False,
        "model.skips": False,
        "model.even_styles": False,
        "model.patch_heads": False,
        "model.linear_mapping": False,
        "train.steps": 6000,
        "train.batch_size": 4,  # many cheap steps teach more than a few thorough ones
        "train.lr": 1e-4,
        "train.f_lr": 1e-6,
        "train.beta1": 0,
        "train.weight_decay": 1e-4,
        "train.augment": 0,
        "loss.r1": 1,
        "loss.style": 1,
        "loss.diversity": 1,
        "loss.diversity_steps": 100_000,
        "loss.cycle": 1,
        "loss.relativistic": False,
        "loss.imitation": 0,
        "loss.through_references": 0,  # its second update of the generator leaves the encoder alone
        "loss.content": 0,
        "loss.content_slack": 0,
        "loss.classify": 0,
        "loss.gate": 0.1,
        "loss.partner": 0,
    }
    gpu_defaults: ClassVar[Defaults] = {
        "data.image_size": 256,
        "model.base_width": 32,
        "model.max_width": 256,
        "model.bottlenecks": 2,
        "model.mapping_width": 512,
        "train.steps": 100_000,
        "train.batch_size": 8,
    }
    takes_custom_networks = True
    weightless = ("skips", "even_styles")
    r1_every = 1
    takes_turns = False
    """Whether `cycle` counts on odd steps and `style` and `diversity` on even ones, at twice the weight."""
    recolours = True
    """Whether `train.augment` changes colours too."""

    @classmethod
    def adapt(cls, plan: Plan) -> None:
        """The widths and the length follow the image size, and `train.f_lr` is a 100th of `train.lr`.

        Attributes and masks have loss weights of their own, and pairs use `loss.partner`.
        """
        data = plan.settings.data
        size, pixels = nominal_size(data.image_size), math.prod(data.image_size)
        by_size = {"model.downsamples": max(2, size.bit_length() - 5), "hardware.recompute": pixels >= 512**2}
        if plan.on_gpu:
            by_size["model.base_width"] = min(64, max(16, 2**13 // size))
        else:  # about half an hour on two cores at 64 px
            steps = 6000 * 64**2 * (1 if size <= 64 else 2) // pixels
            by_size["train.steps"] = max(100, min(10_000, round(steps, -2)))
            by_size |= {"model.base_width": 8, "model.max_width": 64} if size > 64 else {}
        plan.suggest("the image size", by_size)
        if data.builtin:
            small = {"model.max_width": 32, "model.bottlenecks": 1, "model.mapping_width": 128}
            plan.suggest(data.builtin, small | {"train.steps": 1400 if data.builtin == "shoes" else 1800})
        cls._adapt_to_task(plan)
        if data.paired:
            idle = dict.fromkeys(("loss.diversity", "loss.content", "loss.cycle"), 0)
            plan.suggest("pairs", idle | {"loss.partner": 10})
        plan.suggest("train.lr", {"train.f_lr": plan.settings.train.lr / 100})

    @classmethod
    def _adapt_to_task(cls, plan: Plan) -> None:
        if plan.settings.task == "masks":
            plan.suggest("masks", {"loss.diversity": 20})

    @classmethod
    def networks(cls, arch: Architecture, networks: Networks) -> None:
        model, most = arch.model, most_downsamplings(arch)
        if model.downsamples > most:
            raise UserError(
                f"Images of {format_size(arch.image_size)} can be halved {most} times, not "
                f"{model.downsamples}. Lower model.downsamples, or raise --image_size."
            )
        if arch.has_editor:
            mapping = LinearMapping if model.linear_mapping else Mapping
            encoder = partial(ImageReader, outputs=model.style_dim, pick=PickStyle(arch))
            networks.generator = CustomGenerator(arch) if G in arch.custom else ResidualGenerator(arch)
            networks.mapping = CustomHeads(M, arch) if M in arch.custom else mapping(arch)
            networks.style_encoder = CustomHeads(E, arch) if E in arch.custom else encoder(arch)

    @classmethod
    def discriminators(cls, arch: Architecture, networks: Networks) -> None:
        if arch.has_editor:
            plain = partial(ImageReader, outputs=1, pick=PickHeads(arch))
            own = PatchDiscriminator if arch.model.patch_heads else plain
            networks.discriminator = CustomHeads(D, arch) if D in arch.custom else own(arch)

    @classmethod
    @torch.no_grad()
    def initialise(cls, networks: Networks, seed: int) -> None:
        """He-normal weights and zero biases, except in the user's networks."""
        random = torch.Generator().manual_seed(seed)
        own = nn.ModuleList(each for each in networks.children() if not isinstance(each, CustomNetwork))
        for layer in own.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear | HeadLinear):
                layer.weight.normal_(std=math.sqrt(2 / fan_in(layer.weight)), generator=random)
                if layer.bias is not None:
                    layer.bias.zero_()

    @classmethod
    def describe(cls, arch: Architecture) -> str:
        model = arch.model
        return f"{model.base_width} to {model.max_width} channels, {model.downsamples} downsamplings"

    def __init__(self, networks: Networks, settings: Settings) -> None:
        super().__init__(networks, settings)
        for block in networks.modules():
            if isinstance(block, ResidualBlock):
                block.recompute = settings.hardware.recompute

    def optimisation(self) -> dict[str, Optimisation]:
        """`train.f_lr` suits a deep mapping network, and a linear one needs far more."""
        is_linear = isinstance(getattr(self.nets, M, None), LinearMapping)
        return {M: Optimisation(lr_multiplier=500)} if is_linear else {}

    def passes_to_compile(self) -> list[tuple[nn.Module, str]]:
        nets = self.nets
        readers = [(each, "all_heads") for each in (nets.style_encoder, nets.discriminator)]
        return [(nets.generator, "encode"), (nets.generator, "image_and_gate"), *readers]

    def step(self, step: Step) -> dict[str, Losses]:
        """The first three updates see the same generator, and share its work."""
        latent = SharedFake(step.batch, lambda part: Fake(self.nets, part, latent_style))

        def d_latent(part: Batch) -> Terms:
            return self.discriminator_terms(step, part, latent.peek(part).image)

        def d_reference(part: Batch) -> Terms:
            return self.discriminator_terms(step, part, latent.peek(part).restyled(reference_style, 0))

        def g_latent(part: Batch) -> Terms:
            return self.generator_terms(step, latent.take(part))

        def g_reference(part: Batch) -> Terms:
            return self.generator_terms(step, Fake(self.nets, part, reference_style), train_encoder=False)

        return {
            "d_latent": step.update([D], d_latent),
            "d_reference": step.update([D], d_reference),
            "g_latent": step.update([G, M, E], g_latent),
            "g_reference": step.update([G], g_reference),
        }

    def kind_of_step(self, number: int) -> Hashable:
        return self._has_r1(number), self.takes_turns and number % 2

    def discriminator_terms(self, step: Step, batch: Batch, fake: Tensor) -> Terms:
        loss, all_heads = self.settings.loss, self.nets.discriminator.all_heads
        (real, real_label), fake = self._reals(batch), self._augmented(fake.detach(), batch, FAKE)
        if has_r1 := self._has_r1(step.number):
            with torch.compiler.set_stance("force_eager"):  # compiled code cannot be differentiated twice
                real_heads = all_heads(real := real.detach().requires_grad_())
            fake_heads = all_heads(fake)
        else:
            real_heads, fake_heads = all_heads(torch.cat([real, fake])).chunk(2)
        real_logits, real_patches = self._pick(real_heads, real_label)
        fake_logits, fake_patches = self._pick(fake_heads, batch.target_label)

        terms: Terms = {
            "real": (1, F.softplus((fake_logits if loss.relativistic else 0) - real_logits).mean()),
            "fake": (1, F.softplus(fake_logits - (real_logits if loss.relativistic else 0)).mean()),
        }
        if real_patches.numel():
            terms["patches"] = 1, F.softplus(-real_patches).mean() + F.softplus(fake_patches).mean()
        if has_r1:
            gradient = step.input_gradient(real_logits.mean(1), real)
            terms["r1"] = loss.r1 * self.r1_every, gradient.square().sum() / len(real) / 2
        if loss.classify:
            terms["classify"] = loss.classify, losses.cross_entropy(self.arch, real_heads, real_label).mean()
        return terms

    def generator_terms(self, step: Step, fake: Fake, *, train_encoder: bool = True) -> Terms:
        nets, loss, batch = self.nets, self.settings.loss, fake.batch
        heads = nets.discriminator.all_heads(self._augmented(fake.image, batch, FAKE))
        logits, patches = self._pick(heads, batch.target_label)
        with torch.no_grad():
            real_logits = nets.discriminator(*self._reals(batch)) if loss.relativistic else 0
        period = diversity_cell = cycle_cell = 1
        if self.takes_turns:
            # Means of cells, since single pixels would reward speckles in `diversity`, and a blur in `cycle`.
            period, diversity_cell, cycle_cell = 2, min(batch.source.shape[2:]) // COARSE_CELLS, CYCLE_CELL

        terms: Terms = {"adversarial": (1, over_groups(F.softplus(real_logits - logits), batch))}
        if patches.numel():
            terms["patches"] = 1, over_groups(F.softplus(-patches).mean(2), batch)
        if step.number % period == 0:
            fading = step.scheduled(self._diversity_left)
            terms["style"] = loss.style * period, losses.style_reconstruction(nets, fake)
            terms["diversity"] = -loss.diversity * (fading * period), losses.diversity(fake, diversity_cell)
        if loss.cycle and (step.number - 1) % period == 0:
            missed = losses.cycle(nets, fake, cycle_cell, train_encoder=train_encoder)
            terms["cycle"] = loss.cycle * period, missed
        if loss.imitation:
            terms["imitation"] = loss.imitation, losses.imitation(nets, batch)
        if loss.content:
            terms["content"] = loss.content, losses.content(fake, loss.content_slack)
        if loss.partner and self.settings.data.paired:
            terms["partner"] = loss.partner, F.l1_loss(fake.image, batch.references[:, 0])
        if loss.classify:
            entropies = losses.cross_entropy(self.arch, heads, batch.target_label)
            terms["classify"] = loss.classify, over_groups(entropies, batch)
        if loss.gate and fake.gate is not None:
            terms["gate"] = loss.gate, losses.open_gate(fake.gate)
        return step.with_custom_losses(terms, batch, fake.image, batch.source, fake.style)

    def _has_r1(self, number: int) -> bool:
        return (number - 1) % self.r1_every == 0

    def _diversity_left(self, number: int) -> float:
        return max(0, 1 - (number - 1) / self.settings.loss.diversity_steps)

    def _reals(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """As D sees them, and their labels. With several groups, a reference lacks the target's label."""
        if (self.settings.loss.relativistic or self.arch.direction) and batch.edited is None:
            return self._augmented(batch.references[:, 0], batch, REAL), batch.target_label
        return self._augmented(batch.source, batch, REAL), batch.source_label

    def _augmented(self, images: Tensor, batch: Batch, kind: int) -> Tensor:
        recolour = self.recolours and not self.arch.model.edits_masks
        return losses.augment(images, batch.augments[:, kind], self.settings.train.augment, recolour=recolour)

    def _pick(self, heads: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the whole image, (samples, groups), and of patches, (samples, groups, patches)."""
        picked = self.nets.discriminator.pick.by_group(heads, label)
        return picked[:, :, 0], picked[:, :, 1:]


class Fast(StarGANv2):
    """Two updates in a step in place of four, and what else small networks need to learn in minutes."""

    title = "fast"
    defaults: ClassVar[Defaults] = StarGANv2.defaults | {
        "model.styled_end": True,
        "model.skips": True,
        "model.even_styles": True,
        "model.patch_heads": True,
        "model.linear_mapping": True,
        "train.lr": 1e-3,
        "train.f_lr": 1e-5,
        "train.muon": 15,
        "train.layer_rates": True,
        "train.beta1": 0.5,
        "train.ema_ramp": 0.1,
        "loss.r1": 2,
        "loss.r1_every": 8,
        "loss.relativistic": True,
        "loss.style": 0.1,
        "loss.diversity": 3,
        "loss.cycle": 2,
        "loss.imitation": 0.2,
        "loss.through_references": 0.2,
        "loss.content": 4,
        "loss.content_slack": 0.6,
        "loss.classify": 0.5,
    }
    gpu_defaults: ClassVar[Defaults] = StarGANv2.gpu_defaults | {"train.lr": 3e-4, "train.f_lr": 3e-6}
    # An attribute's edit is small and local, and what was measured only on domains stays as published.
    on_attributes: ClassVar[Defaults] = {
        "model.blend": True,
        "model.styled_end": False,
        "model.skips": False,
        "model.even_styles": False,
        "model.patch_heads": False,
        "model.linear_mapping": False,
        "train.muon": 0,
        "loss.r1": 1,
        "loss.relativistic": False,
        "loss.diversity": 1,
        "loss.cycle": 3,
        "loss.through_references": 0,
        "loss.imitation": 0,
        "loss.content": 2,
        "loss.content_slack": 0,
        "loss.classify": 1.5,
    }
    on_masks: ClassVar[Defaults] = {
        "loss.cycle": 5,
        "loss.content": 0,
        "loss.diversity": 5,
        "loss.classify": 1,
    }
    recolours = False  # it makes styles garish

    @classmethod
    def _adapt_to_task(cls, plan: Plan) -> None:
        settings = plan.settings
        if settings.task == "domains":
            slack = min(1, max(0.6, 1.2 - plan.data.likeness))  # domains far apart in colour must change more
            plan.suggest("the colours", {"loss.content_slack": round(slack, 1)})
        if settings.data.builtin:
            plan.suggest(settings.data.builtin, {"train.lr": 2e-3})
        if settings.model.guided:  # it chooses what passes the bottleneck
            plan.suggest("--FAN", {"model.skips": False})
        if settings.custom.mapping or not settings.model.linear_mapping:
            plan.suggest("a deep mapping network", {"loss.imitation": 0})
        if settings.task != "domains":
            plan.suggest("attributes", cls.on_attributes)
        if settings.task == "masks":
            plan.suggest("masks", cls.on_masks)

    def __init__(self, networks: Networks, settings: Settings) -> None:
        super().__init__(networks, settings)
        self.r1_every, self.takes_turns = settings.loss.r1_every, settings.task == "domains"

    def step(self, step: Step) -> dict[str, Losses]:
        """Both updates see one fake, with both kinds of style in the batch."""
        styles = partial(mixed_style, passed_back=self.settings.loss.through_references)
        fake = SharedFake(step.batch, lambda part: Fake(self.nets, part, styles))
        return {
            "d": step.update([D], lambda part: self.discriminator_terms(step, part, fake.peek(part).image)),
            "g": step.update([G, M, E], lambda part: self.generator_terms(step, fake.take(part))),
        }
