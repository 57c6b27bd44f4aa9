"""StarGAN v2's checkpoints, wherever a model goes."""

import os
from pathlib import Path

import pytest
import torch

import ganshift
from tests.support import last_state, pixels, tiny


def layer(name, *shape):
    return {f"{name}.weight": torch.randn(*shape) / 4, f"{name}.bias": torch.randn(shape[0]) / 4}


def checkpoint(domains=3, extra_blocks=0):
    """Of 16 px and 4 channels throughout, with the published keys."""
    torch.manual_seed(0)
    generator = layer("from_rgb", 4, 3, 3, 3) | layer("to_rgb.0", 4) | layer("to_rgb.2", 3, 4, 1, 1)
    mapping, encoder = layer("shared.0", 8, 16), layer("shared.0", 4, 3, 3, 3) | layer("shared.4", 4, 4, 4, 4)
    for half in "12":
        for block in range(2 + extra_blocks):
            generator |= layer(f"encode.{block}.conv{half}", 4, 4, 3, 3) | layer(
                f"encode.{block}.norm{half}", 4
            )
            generator |= layer(f"decode.{block}.conv{half}", 4, 4, 3, 3) | layer(
                f"decode.{block}.norm{half}.fc", 8, 8
            )
        encoder |= layer(f"shared.1.conv{half}", 4, 4, 3, 3) | layer(f"shared.2.conv{half}", 4, 4, 3, 3)
    for depth in (2, 4, 6):
        mapping |= layer(f"shared.{depth}", 8, 8)
    for head in range(domains):
        encoder |= layer(f"unshared.{head}", 8, 4)
        for depth in (0, 2, 4, 6):
            mapping |= layer(f"unshared.{head}.{depth}", 8, 8)
    return {"generator": generator, "mapping_network": mapping, "style_encoder": encoder}


def test_domains_are_numbered_unless_the_data_set_names_them(cli, photos):
    torch.save(checkpoint(), "nets_ema.ckpt")
    words = ["--pretrained_model", "nets_ema.ckpt", "--mode", "demo", "--rgb_demo", photos / "red/00.png"]
    cli(*words, "--out", "numbered")
    cli(*words, "--out", "named", "--dataset", photos)
    assert (pixels("numbered/1/00.png") == pixels("named/green/00.png")).all()
    assert (pixels("numbered/1/00.png") != pixels("numbered/2/00.png")).any()
    cli(*words, "--out", "weak", "--strength", 0)
    assert (pixels("weak/1/00.png") == pixels(photos / "red/00.png")).all()
    cli(*words[:2], "--mode", "test", "--dataset", photos, "--out", "sheets")
    with pytest.raises(ganshift.UserError, match="one for each"):
        ganshift.load("nets_ema.ckpt", domains=["cat", "dog"])


def test_it_can_be_fine_tuned_with_its_heads_in_order(cli, photos):
    networks = checkpoint()
    torch.save(
        {name: {f"module.{key}": each for key, each in own.items()} for name, own in networks.items()},
        "a.ckpt",
    )
    sizes = ["--set", "model.max_width=4", "--steps", 1, "--lr", 1e-9, "--eval_every", 0]
    assert (
        "started anew: discriminator\n"
        in cli(*tiny(photos, "run", "--pretrained_model", "a.ckpt", *sizes)).out
    )
    head = last_state("run")["style_encoder.heads.weight"][2]
    assert torch.allclose(head, networks["style_encoder"]["unshared.2.weight"], atol=1e-6)


def test_the_eleventh_head_follows_the_tenth():
    networks = checkpoint(domains=12)
    networks["mapping_network"]["unshared.10.6.weight"] *= 0
    torch.save(networks, "a.ckpt")
    (style,) = ganshift.load("a.ckpt").styles("10")
    assert torch.equal(style.vector, networks["mapping_network"]["unshared.10.6.bias"])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("trapped",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (checkpoint(extra_blocks=1), "face landmark network"),
        (
            checkpoint() | {"generator": checkpoint()["generator"] | {"hpf.filter": torch.ones(3, 3)}},
            "face landmark network",
        ),
        (checkpoint() | {"more": Trap()}, "runs no pickled code"),
        ({"state_dict": {}}, "not a StarGAN v2 checkpoint"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(refused, content, message):
    torch.save(content, "a.ckpt")
    assert message in refused("--mode", "demo", "--pretrained_model", "a.ckpt")
    assert not Path("trapped").exists()
