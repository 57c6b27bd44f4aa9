"""Runs of `photo` that take a moment, on a ConvNeXt with few and random weights."""

import torch
from safetensors.torch import save_file

from ganshift.models.photo.backbone import Backbone
from tests.support import NO_PICTURES, few_portraits

LAYOUT = ((4, 1), (4, 1), (6, 1), (8, 1))
PHOTO = {"train.recipe": "photo", "model.backbone_layout": LAYOUT}


def write_backbone(path, seed=0, layout=LAYOUT):
    random = torch.Generator().manual_seed(seed)
    tensors = {
        name: torch.randn(each.shape, generator=random) / each[0].numel() ** 0.5
        for name, each in Backbone(layout).pretrained().items()
    }
    save_file(tensors | {"head.fc.bias": torch.zeros(10)}, path)
    return path


def _tiny_run(data, run_dir, backbone, *more):
    words = ["--mode", "train", "--dataset", data, "--run_dir", run_dir, "--image_size", 64, "--steps", 4]
    words += ["--precision", "fp32", "--eval_every", 0, "--log_every", 1]
    words += ["--set", "model.base_width=2", *NO_PICTURES]
    words += ["--backbone", backbone] if backbone else []
    return [str(word) for word in (*words, *more)]


def tiny_photo(data, run_dir, backbone, *more):
    """The words of a training command. The recipe is left to the default."""
    # That is the default on real photos, but not on the tests' plain colours.
    return _tiny_run(data, run_dir, backbone, "--set", "model.subjects=true", "model.palettes=false", *more)


def tiny_faces(run_dir, backbone, *more):
    """The same on the drawn portraits, without their YAML file's sizes, which only `fast` has."""
    drawn = few_portraits()
    (data := drawn.with_name("faces.yaml")).write_text(drawn.read_text().partition("model:")[0])
    return _tiny_run(data, run_dir, backbone, *more)
