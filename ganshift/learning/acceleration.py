"""Trading between time and memory in training, without changing the result."""

import sys
from contextlib import AbstractContextManager, nullcontext

import torch

from ganshift.config import HardwareSettings
from ganshift.models.blocks import ResidualBlock
from ganshift.models.networks import Networks

MOST_COMPILED_FORMS = 32  # a pass runs at several batch sizes, with and without gradients


def accelerate(networks: Networks, settings: HardwareSettings) -> None:
    for module in networks.modules():
        if isinstance(module, ResidualBlock):
            module.recompute = settings.recompute
    if settings.compile and "editor" in networks.arch.model.parts:
        torch._dynamo.config.recompile_limit = MOST_COMPILED_FORMS
        generator = networks.generator
        passes = [(generator, "encode"), (networks.discriminator, "all_heads")]
        if networks.arch.is_photo:
            passes += [(generator, "paint"), (generator.backbone, "forward")]
        else:
            passes += [(generator, "draw"), (networks.style_encoder, "all_heads")]
        for network, name in passes:
            setattr(network, name, torch.compile(getattr(network, name), dynamic=False))


def uncompiled() -> AbstractContextManager[object]:
    """Where nothing is compiled, this spares importing the compiler."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
