"""How near outputs come to their true partners."""

from statistics import fmean

import numpy as np
import torch

from ganshift.config_types import PixelFormat
from ganshift.datasets.dataset import Dataset
from ganshift.inference.translator import Translator
from ganshift.labels.direction import Direction
from ganshift.media.images import to_tensor
from ganshift.media.pixels import from_scale
from ganshift.metrics.distances import cosine_distance
from ganshift.metrics.features import Extractor
from ganshift.metrics.scoring import Protocol, Report
from ganshift.misc.shares import in_parts

PERFECT = 100  # dB, where the true PSNR is infinite


def pair_scores(translator: Translator, dataset: Dataset, extractor: Extractor, protocol: Protocol) -> Report:
    direction = translator.arch.direction
    return {
        " → ".join(dataset.groups.names[each] for each in way): _one_way(
            translator, dataset, extractor, protocol, way
        )
        for way in ([direction] if direction else [Direction(0, 1), Direction(1, 0)])
    }


def _one_way(
    translator: Translator, dataset: Dataset, extractor: Extractor, protocol: Protocol, way: Direction
) -> Report:
    """In the first random style, which `demo` uses, and on the target's own bands."""
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity  # it takes a second

    arch, held_out, target = translator.arch, dataset.held_out, {0: way.target}
    unit = PixelFormat("float64", arch.format_of(target).bands if arch.formats else arch.channels, 0, 1)
    style = translator.random_style(target, protocol.seed, 1).vector
    most, at_once = protocol.most_sources(arch.image_size), protocol.at_once(arch.image_size)
    psnr, ssim, features = [], [], []
    for own, other in zip(
        *(in_parts(held_out.having({0: each})[:most], at_once) for each in way), strict=True
    ):
        (translation,) = translator.translate(
            translator.encode(held_out.pixels(own)), [style.expand(len(own), -1)]
        )
        output = translation.finished().detach().cpu()
        partners = held_out.pixels(other)
        both = (output, to_tensor(partners, arch.channels))
        found, true = (from_scale((each.movedim(1, 3).numpy() + 1) * 127.5, unit) for each in both)
        for pair in zip(true, found, strict=True):
            with np.errstate(divide="ignore"):
                psnr.append(min(PERFECT, peak_signal_noise_ratio(*pair, data_range=1)))
            ssim.append(structural_similarity(*pair, data_range=1, channel_axis=2))
        features.append((extractor(translator.decode(output)), extractor(translator.as_seen(partners))))
    distance = cosine_distance(*map(torch.cat, zip(*features, strict=True)))
    return {"psnr": fmean(psnr), "ssim": fmean(ssim), "feature_distance": distance, "sources": len(psnr)}
