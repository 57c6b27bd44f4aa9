"""How samples are shared out among the groups. Eyeglasses are learnt long before a hat or a gender."""

import torch

from ganshift.models.photo.attribute_generator import AttributeGenerator

USUAL, BESIDE, CONFINED = 2, 3, 4


def turns(generator: AttributeGenerator) -> list[int]:
    """For each head, from what was measured before the first step.

    A thing that lies beside the aligned part has no eyes or nose to go by, and takes longer.
    """
    regions, sizes = generator.regions, generator.arch.groups.sizes
    beside = torch.zeros_like(regions.confined, dtype=torch.bool)
    if generator.clearing:
        beside = torch.cat([each.any().expand(len(each)) for each in generator.clearing.zones.split(sizes)])
    return torch.where(regions.confined > 0, CONFINED, torch.where(beside, BESIDE, USUAL)).tolist()
