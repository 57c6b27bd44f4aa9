"""`--paired`. Each partner is its image's negative, so a mismatch shows in any pixel."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from ganshift.inference import style_sheets
from ganshift.inference.translator import Translation, Translator
from ganshift.runtime.hardware import Hardware
from ganshift.storage.model_file import load_model
from tests.support import (
    SHEETS,
    largest_difference,
    last_state,
    loader_of,
    pixels,
    records,
    run_process,
    tiny,
)
from tests.tiny_backbone import tiny_photo
from tests.workers import launch

LAYOUTS = {
    "folders": ("pairs/a/{}.png", "pairs/b/{}.bmp"),
    "lettered": ("pairs/trainA/{}_A.png", "pairs/trainB/{}_B.png"),
    "endings": ("pairs/a/{}_blur2.png", "pairs/b/{}x4.png"),
    "side by side": ("pairs/train/{}.png",),
    "flat": ("pairs/{}.png",),
}


def draw_pairs(layout="folders", count=12, side=48):
    for number in range(count):
        small = np.random.default_rng(number).integers(256, size=(4, 4, 3), dtype=np.uint8)
        image = np.asarray(Image.fromarray(small).resize((side, side), Image.Resampling.BILINEAR))
        both = [image, 255 - image]
        for name, each in zip(
            LAYOUTS[layout], both if len(LAYOUTS[layout]) > 1 else [np.hstack(both)], strict=True
        ):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(each).save(name.format(number))
    return "pairs"


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("flags", ["", "--direction BtoA --DATASET_SAMPLED 50", "--load_size native"])
def test_partners_share_their_crop_and_flip(layout, flags):
    loader = loader_of("--dataset", draw_pairs(layout), "--paired", "--set", "data.crop=1", *flags.split())
    batch = loader.to_device(loader.read(1, range(1, 20)), 1)
    assert (batch.source + batch.references[:, 0]).abs().max() < 0.02
    assert (batch.source_label != batch.target_label).all()
    held_out = loader.dataset.held_out
    first, second = (held_out.pixels(held_out.having({0: each})).int() for each in (0, 1))
    assert (first + second - 255).abs().max() <= 2


def test_the_left_half_is_a():
    train = loader_of("--dataset", draw_pairs("flat", side=16), "--paired").dataset.train
    assert np.array_equal(train.pixels(np.array([0]))[0], pixels(Path("pairs", train.paths[0]))[:, :16])
    assert train.labels[0, 0] == 0


def test_demo_takes_a_half_of_side_by_side_files(cli, refused):
    words = tiny(draw_pairs("side by side"), "run", "--steps", 1, "--eval_every", 0, "--direction", "BtoA")
    assert "--paired" in refused(*words)
    cli(*words, "--paired")
    assert "pairs/train --paired" in cli("--mode", "test", "--run_dir", "run").out
    cli("--mode", "demo", "--run_dir", "run", "--rgb_demo", "pairs/train", "--paired", "--strength", 0)
    assert np.array_equal(pixels("run/demo/A/0.png"), pixels("pairs/train/0.png")[:, 48:])


def test_a_split_within_the_domains_is_kept():
    for each in list(Path(draw_pairs()).glob("*/*")):
        (folder := each.parent / {"0": "val", "1": "test"}.get(each.stem, "train")).mkdir(exist_ok=True)
        each.rename(folder / each.name)
    dataset = loader_of("--dataset", "pairs", "--paired").dataset
    assert (dataset.held_out.paths, len(dataset.train)) == (["a/val/0.png", "b/val/0.bmp"], 20)


def test_what_makes_no_pair_is_named(cli):
    draw_pairs()
    Path("pairs/b/3.bmp").unlink()
    Path("pairs/b/4.bmp").write_text("broken")
    Image.new("RGB", (48, 40)).save("pairs/b/5.bmp")
    Image.new("RGB", (48, 48)).save("pairs/a/6.jpg")
    _, out, err = cli(*tiny("pairs", "run", "--paired", "--steps", 1, "--eval_every", 0))
    assert "without a partner: a/3.png, a/4.png." in err
    assert "a/5.png (48x48) and b/5.bmp (40x48)" in err
    assert "share their stem: a/6.jpg, a/6.png, b/6.bmp" in err
    assert "(a 6, b 6), 4 held out" in out


def test_data_without_pairs_is_refused(refused, photos, drawn):
    assert "needs two domains" in refused(*tiny(photos, "run", "--paired"))
    assert "attributes or masks" in refused(*tiny(drawn, "run", "--paired"))
    for each in list(Path(draw_pairs(), "b").iterdir()):
        each.rename(each.with_stem(f"other{each.stem}"))
    assert "finds no pair" in refused(*tiny("pairs", "run", "--paired"))


def test_an_ending_never_cuts_a_number(refused):
    for each in list(Path(draw_pairs()).glob("*/*")):
        each.rename(each.with_stem(f"{each.stem}0{'ab'.index(each.parent.name)}"))
    assert "finds no pair" in refused(*tiny("pairs", "run", "--paired"))


def test_pairs_do_not_go_with_the_method_of_attributes(refused, backbone):
    words = "--dataset", draw_pairs("flat"), "--paired", "--backbone", backbone, "--set", "model.regions=true"
    assert "does not go with model.regions" in refused("--mode", "train", *words)


def test_a_sheet_ends_with_the_true_partner(cli):
    cli(*tiny(draw_pairs(), "run", "--paired", "--steps", 1, "--eval_every", 0, "--direction", "a:b"))
    model, held_out = load_model(Path("run")), loader_of("--dataset", "pairs", "--paired").dataset.held_out
    with mock.patch.object(style_sheets, "draw_sheet") as drawn:
        style_sheets.held_out_sheet(
            Translator(model.networks, Hardware()), held_out, 0, latent=4, reference=1, paired=True
        )
    columns, rows, *_ = drawn.call_args.args
    assert columns[::2] == ["source", "true partner"]
    assert all(np.abs(np.asarray(row[0], int) + np.asarray(row[2]) - 255).mean() < 1 for _, row in rows)


def test_a_run_nears_its_partners(cli):
    cli(
        *tiny(
            draw_pairs(),
            "run",
            "--paired",
            "--steps",
            40,
            "--eval_every",
            0,
            "--lr",
            0.005,
            "--direction",
            "a:b",
        )
    )
    terms = [each["g/partner"] for each in records("run") if "g/partner" in each]
    assert np.mean(terms[-5:]) < 0.7 * np.mean(terms[:5])


def test_eval_scores_against_the_partners(cli, monkeypatch):
    cli(*tiny(draw_pairs(), "run", "--paired", "--steps", 1))

    def nearly_perfect(self, images, vectors, masks=None):
        """Too bright by 2 of 255."""
        return (Translation(images, 2 / 127.5 - images) for _ in vectors)

    monkeypatch.setattr(Translator, "translate", nearly_perfect)
    assert "PSNR" in cli("--mode", "eval", "--run_dir", "run").out
    scores = json.loads(Path("run/eval/scores.json").read_text())["partners"]["a → b"]
    assert scores["psnr"] == pytest.approx(42.1, abs=0.3)
    assert scores["ssim"] > 0.99
    assert scores["feature_distance"] < 0.05


def test_photo_on_pairs_has_no_styles_and_is_the_same_on_any_workers(cli, backbone):
    words = "--paired", "--precision", "fp64", "--lr", 1e-4, "--steps", 2
    cli(*tiny_photo(draw_pairs("flat"), "alone", backbone, *SHEETS, *words))
    run_process([*launch("nproc", 3), *tiny_photo("pairs", "run", backbone, *words)])
    alone, shared = (
        {k: v for k, v in last_state(run).items() if "adam" not in k} for run in ("alone", "run")
    )
    assert largest_difference(alone, shared) < 1e-6
    assert records("run")[-1]["g/partner"] > 0
    assert not torch.any(alone["mapping.stds"])
