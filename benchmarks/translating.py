"""Translating with the published 256 px generator, against the plain one."""

from typing import Any

import torch

from benchmarks.setup import loader_for, table, timed
from benchmarks.step_time import PUBLISHED
from ganshift.inference.translator import Translator
from ganshift.media.images import to_pixels, to_tensor
from ganshift.models.networks import Networks
from ganshift.runtime.hardware import Hardware
from tests.plain import PlainNetworks


@torch.no_grad()
def measure(device: torch.device) -> dict[str, Any]:
    hardware = Hardware(device)
    loader = loader_for(PUBLISHED, hardware)
    networks = Networks(loader.arch, 0).to(device)
    generator = PlainNetworks(loader.arch, networks.state_dict()).generator
    translator = Translator(networks, hardware)
    pixels = loader.read(1, range(1)).pixels[:1]

    def both(count: int, repeats: int) -> dict[str, float]:
        styles = torch.randn(count, 1, loader.arch.style_dim, device=device).unbind()
        ways = {
            "plain": lambda: [to_pixels(generator(to_tensor(pixels.to(device), 3), each)) for each in styles],
            "ganshift": lambda: list(translator.translate_pixels(pixels, styles)),
        }
        repeats *= 20 if device.type == "cuda" else 1
        return {name: timed(work, device, int(count == 1), repeats) for name, work in ways.items()}

    return {"1": both(1, repeats=2), "10": both(10, repeats=1)}


def report(results: dict[str, Any]) -> str:
    rows = [
        (
            styles,
            f"{each['plain']:.3g}",
            f"{each['ganshift']:.3g}",
            f"{each['plain'] / each['ganshift']:.2f}×",
        )
        for styles, each in results.items()
    ]
    return table(("styles an image", "plain, seconds", "ganshift, seconds", "speed"), rows)
