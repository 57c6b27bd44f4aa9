"""The networks and the step against outputs of the published StarGAN v2 code."""

import json
import math
import re
import zlib

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import ganshift
from ganshift.config import ModelSettings
from ganshift.labels.groups import Groups
from ganshift.models.architecture import Architecture
from ganshift.models.method import Batch
from ganshift.models.recipes import build_for_training
from ganshift.runtime.hardware import Hardware
from ganshift.storage.stargan2_file import renamed
from tests.plain import PlainNetworks
from tests.support import recorded, shared_data, small_learner

DOMAINS = Groups.of({"domain": "012"})
FULL = Architecture(
    "stargan2",
    DOMAINS,
    (256, 256),
    3,
    ModelSettings(base_width=64, max_width=512, downsamples=4, bottlenecks=2, mapping_width=512),
)


def draw(name, shape):
    return torch.from_numpy(np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape))


def published_weight(name, shape):
    value = draw(name, shape)
    return (
        value / math.sqrt(math.prod(shape[1:])) if len(shape) > 1 else 0.1 * value + name.endswith("weight")
    )


def published(shapes_file):
    shapes = json.loads((shared_data("stargan2") / shapes_file).read_text())
    return {
        network: {key: published_weight(f"{network}.{key}", shape) for key, shape in own.items()}
        for network, own in shapes.items()
    }


def load_published(networks, shapes_file):
    flat = {
        f"{network}.{key}": each
        for network, own in published(shapes_file).items()
        for key, each in own.items()
    }
    pieces = renamed(flat, networks.arch)
    state = networks.state_dict()
    networks.load_state_dict({name: pieces[name] for name in state})
    assert all(
        re.fullmatch(r"generator\..*(stem|conv\d)\.bias", name) for name in pieces.keys() - state.keys()
    )


def test_the_published_sizes_have_the_published_parameter_counts():
    with torch.device("meta"):
        plain = PlainNetworks(FULL, build_for_training(FULL, 0).state_dict())
    counts = [sum(each.numel() for each in network.parameters()) for network in plain.children()]
    assert counts == [33_892_995, 3_259_072, 20_949_760, 20_852_803]


@torch.no_grad()
def test_the_full_networks_give_the_published_outputs():
    expected = load_file(shared_data("stargan2") / "full-outputs.safetensors")
    networks = Hardware().place(build_for_training(FULL, 0))
    load_published(networks, "full-shapes.json")
    x, reference = (draw(name, (1, 3, 256, 256)).tanh().float() for name in ("x", "ref"))
    label = torch.tensor([[2]])
    style = networks.style_encoder(reference, label)
    found = {
        "style_latent": networks.mapping(draw("z", (1, 16)).float(), label),
        "style_reference": style,
        "image": networks.generator(x, style),
        "logit": networks.discriminator(x, label)[:, 0],
    }
    errors = {name: float((found[name] - expected[name]).abs().max()) for name in expected}
    print(errors)
    assert all(error < 5e-4 for error in errors.values())


def test_three_steps_give_the_published_losses():
    values = {
        **{"model.base_width": 16, "model.max_width": 64, "model.mapping_width": 512, "model.style_dim": 64},
        **{"model.downsamples": 1, "model.bottlenecks": 2},
        **{"train.recipe": "stargan2", "train.batch_size": 4},
        **{"loss.diversity": 2, "loss.diversity_steps": 10**18},
    }
    learner = small_learner(values, size=(32, 32))
    load_published(learner.networks, "small-shapes.json")
    for expected in json.loads((shared_data("stargan2") / "small-losses.json").read_text()):
        step = expected.pop("step")
        x, *references = (draw(f"{name}{step}", (4, 3, 32, 32)).tanh() for name in ("x", "ref_a", "ref_b"))
        codes = [draw(f"{name}{step}", (4, 16)) for name in ("z_a", "z_b")]
        y, t = torch.tensor([[0, 1, 2, 0], [1, 2, 2, 0]])[:, :, None]
        batch = Batch(0, x, y, t, torch.stack(references, 1), torch.stack(codes, 1), torch.zeros(4, 2, 12))
        found = recorded(learner, batch, step)
        flat = {
            f"{update}/{name}": value for update, each in expected.items() for name, value in each.items()
        }
        print(max(abs(found[name] - flat[name]) for name in flat))
        assert found == pytest.approx(flat, abs=1e-8, rel=0)


def test_a_published_checkpoint_gives_the_published_outputs():
    networks = published("full-shapes.json")
    del networks["discriminator"]
    torch.save(
        {name: {key: each.float() for key, each in own.items()} for name, own in networks.items()},
        "100000_nets_ema.ckpt",
    )
    model, expected = (
        ganshift.load("100000_nets_ema.ckpt"),
        load_file(shared_data("stargan2") / "full-outputs.safetensors"),
    )
    x, reference = (draw(name, (1, 3, 256, 256)).tanh().float() for name in ("x", "ref"))
    found = {
        "style_latent": model.styles("2", codes=draw("z", (1, 16)))[0].vector,
        "style_reference": model.styles("2", reference=reference)[0].vector,
        "image": model.translate(x, target="2", reference=reference),
    }
    assert model.groups == {"domain": ["0", "1", "2"]}
    for name, each in found.items():
        print(f"{name}: {(each - expected[name]).abs().max():.1e}")
        assert (each - expected[name]).abs().max() < 1e-3
