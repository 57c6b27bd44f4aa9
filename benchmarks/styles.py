"""Three kinds of flower in one `photo` model: how styles differ, and how references are followed."""

import os
from itertools import combinations, permutations
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from benchmarks.photos import SHORT, judge
from benchmarks.setup import loader_for, table, train
from ganshift.inference.translator import Translator
from ganshift.metrics.gap import gap_scores
from ganshift.runtime.hardware import Hardware

SOURCES, STYLES, REALS = 24, 4, 100


def middle_colour(pixels: Tensor) -> Tensor:
    """Of the middle half, where the flower usually is. Training's own measure of style would flatter."""
    height, width = pixels.shape[-3:-1]
    return pixels[..., height // 4 : -height // 4, width // 4 : -width // 4, :].float().mean((-3, -2))


def followed(outputs: Tensor, references: Tensor) -> float:
    """How often two outputs pair rightly with their two references by colour. Chance is a half."""
    made, asked = middle_colour(outputs), middle_colour(references)
    pairs = combinations(range(len(references)), 2)
    return fmean(float((((made[a] - made[b]) @ (asked[a] - asked[b])) > 0).float().mean()) for a, b in pairs)


def measure(device: torch.device) -> list[dict[str, Any]]:
    if "FLOWERS" not in os.environ:
        return []
    words = ["--dataset", os.environ["FLOWERS"]]
    model, _ = train("flowers photo", [*words, "--limit_sec", str(SHORT)])
    translator, rows = Translator(model.networks, Hardware()), []
    dataset = loader_for([*words, "--image_size", "128"], Hardware()).dataset
    held_out, domains = dataset.held_out, dataset.groups.each_target()
    sources = [held_out.pixels(held_out.having(each)[:SOURCES]) for each in domains]
    readings = [judge().read(each) for each in sources]
    reals = [judge().read(dataset.train.pixels(dataset.train.having(each)[:REALS])) for each in domains]
    for source, target in permutations(range(len(domains)), 2):
        pixels, references = sources[source], sources[target][:STYLES]
        codes = torch.randn(STYLES, len(pixels), 16, generator=torch.Generator().manual_seed(0))
        drawn = [translator.latent_vectors(each, {0: target}) for each in codes]
        read = [
            each.expand(len(pixels), -1) for each in translator.reference_vectors(references, {0: target})
        ]
        random, referred = (torch.stack(list(translator.translate_pixels(pixels, v))) for v in (drawn, read))
        rows.append(
            {
                "way": " → ".join(dataset.groups.names[each] for each in (source, target)),
                "step": model.stored.header["step"],
                **gap_scores(reals[target].class_tokens, readings[source], judge().read(random[0]))._asdict(),
                "diversity": fmean(float((a - b).abs().mean()) for a, b in combinations(random.float(), 2)),
                "followed": followed(referred, references),
            }
        )
    return rows


def report(results: list[dict[str, Any]]) -> str:
    header = ("direction", "steps", "gap closed", "structure lost", "diversity, of 255", "reference followed")
    forms = {
        "way": "",
        "step": ",",
        "gap_closed": ".0%",
        "structure_lost": ".2f",
        "diversity": ".0f",
        "followed": ".0%",
    }
    return table(header, [[format(row[name], form) for name, form in forms.items()] for row in results])
