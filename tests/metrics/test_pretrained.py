"""FID, KID, gap closed and structure lost. Only `real_run` and its tests pay for the real networks."""

import csv
import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file

import ganshift
from ganshift.inference.pipeline import Pipeline
from ganshift.main import main
from ganshift.media.images import pictures_of, to_pixels
from ganshift.metrics.diagnosis import diagnose_gap
from ganshift.metrics.features import Dino
from ganshift.training.validation import selection_metric
from tests.metrics.test_eval import best_step, pretend, scores
from tests.models.spots import SPOTS, spotted
from tests.support import COLOURS, draw_photos, records, tiny

FOUR = ("fid", "kid_x100", "gap_closed", "structure_lost")
LARGE_ENOUGH = ("--recipe", "fast", "--image_size", 64, "--batch_size", 2)
FEW = ("--set", "eval.styles=1")
TWO = {name: COLOURS[name] for name in ("blue", "red")}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Just enough images, in another shape and size than the model's."""
    root = tmp_path_factory.mktemp("pretrained")
    for side in ("train", "val"):
        draw_photos(root / side, TWO, count=8, size=(120, 90))
    return root


def one_way(data, run, *more):
    return tiny(data, run, *LARGE_ENOUGH, "--steps", 2, "--direction", "red:blue", *more)


@pytest.fixture(scope="module")
def real_run(data, tmp_path_factory):
    """Trained under DINOv2, and scored."""
    run = tmp_path_factory.mktemp("real") / "run"
    assert main(one_way(data, run, "--eval_every", 1)) == 0
    assert main(["--mode", "eval", "--run_dir", str(run), *FEW]) == 0
    return run


@pytest.fixture
def cheaply(offline, tiny_dino):
    """Flags for a command without Inception, and with a DINOv2 that costs nothing."""
    return "--set", f"eval.judge={tiny_dino}"


def test_fid_and_kid_are_those_of_torchvisions_inception_on_the_users_pictures(real_run, data):
    from torchmetrics.image.kid import poly_mmd
    from torchvision import models, transforms

    network = models.inception_v3(init_weights=False).eval()
    weights = hf_hub_download("timm/inception_v3.tv_in1k", "model.safetensors")
    assert all(
        "AuxLogits" in key for key in network.load_state_dict(load_file(weights), strict=False).missing_keys
    )
    network.fc = torch.nn.Identity()
    prepare = transforms.Compose(
        [
            transforms.Resize(299),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )

    @torch.no_grad()
    def features(pictures):
        return network(torch.stack([prepare(ImageOps.fit(each, (256, 256))) for each in pictures])).double()

    real = features(map(Image.open, (data / "val/blue").iterdir()))
    fake = features(map(ganshift.load(real_run).translate, map(Image.open, (data / "val/red").iterdir())))
    # The covariances' product has the eigenvalues of a far smaller one.
    cross = (real - real.mean(0)) @ (fake - fake.mean(0)).T / 7
    overlap = torch.linalg.eigvalsh(cross @ cross.T).clamp(min=0).sqrt().sum()
    fid = (real.mean(0) - fake.mean(0)).square().sum() + real.var(0).sum() + fake.var(0).sum() - 2 * overlap

    report = scores(real_run / "eval")
    pair = report["pairs"]["red → blue"]
    assert (pair["fid"], pair["kid_x100"]) == pytest.approx(
        (float(fid), 100 * float(poly_mmd(real, fake))), rel=1e-3
    )
    assert {name: report["scores"][name] for name in FOUR} == {name: pair[name] for name in FOUR}
    assert (
        report["weights"]["inception"]["weights"]
        == hashlib.sha256(Path(weights).read_bytes()).hexdigest()[:8]
    )
    assert (report["image_size"], set(pair["samples"].values())) == ([256, 256], {8})
    assert {"latent", "reference", "classifier_accuracy"} < report["classifier"].keys()
    with open(real_run / "eval/scores.csv", encoding="utf-8") as file:
        rows = {row["direction"]: [float(row[name]) for name in FOUR] for row in csv.DictReader(file)}
    assert rows == dict.fromkeys(["red → blue", "mean"], [pair[name] for name in FOUR])  # noqa: RUF024


def test_demos_files_get_the_models_scores_and_eval_says_how(cli, real_run, data):
    cli("--mode", "demo", "--run_dir", real_run, "--rgb_demo", data / "val/red", "--out", "demo")
    out = cli(
        "--EVAL",
        "--real",
        data / "val/blue",
        "--fake",
        "demo/blue",
        "--source",
        data / "val/red",
        "--out",
        "out",
    ).out
    found, own = scores()["scores"], scores(real_run / "eval")["scores"]
    for name in ("fid", "kid_x100", "structure_lost"):
        assert found[name] == pytest.approx(own[name], rel=1e-4)
    assert found["gap_closed"] == pytest.approx(own["gap_closed"], abs=0.25)  # against other real images
    for words in (
        "FID ↓",
        "KID × 100",
        "inception_v3.tv_in1k",
        "dinov2-small",
        "256x256",
        "8 outputs against 8 real",
    ):
        assert words in out
    assert "classifier" not in scores()


def test_dino_chooses_the_best_model(cli, real_run):
    best = max(records(real_run)[1:], key=lambda each: each["eval/merit"])
    assert {"eval/gap_closed", "eval/structure_lost", "eval_latent/accuracy"} < best.keys()
    assert best_step(real_run) == best["step"]
    log = (real_run / "log.txt").read_text()
    assert "gap closed" in log
    assert "improving" in log
    assert "flatter" not in log
    longer = ["--mode", "train", "--run_dir", shutil.copytree(real_run, "run"), "--steps", 3]
    assert "stays that of step" in cli(*longer, "--set", "eval.judge=none").err
    assert best_step("run") == best["step"]


def test_a_copy_scores_zero_and_a_real_target_one(cli, cheaply):
    draw_photos(Path("train"), TWO, count=120), draw_photos(Path("val"), TWO, count=130)
    Path("val/blue/05.png").rename("val/blue/stray.png")

    def of(fake):
        err = cli(
            "--EVAL",
            "--real",
            "train/blue",
            "--source",
            "train/red",
            "--fake",
            fake,
            "--image_size",
            32,
            "--out",
            "out",
            "--overwrite",
            *cheaply,
        ).err
        return err, (scores()["scores"]["gap_closed"], scores()["scores"]["structure_lost"])

    assert of("train/red")[1] == (0, 0)
    err, (closed, lost) = of("val/blue")
    assert closed == pytest.approx(1, abs=0.03)
    assert lost > 0.97
    assert "Left out 11 image(s)" in err
    assert scores()["samples"]["gap_generated"] == 119


def test_outputs_must_have_their_sources_names(refused, data, cheaply):
    Path("fake").mkdir()
    shutil.copy(data / "val/red/00.png", "fake/00_fake.png")
    words = ["--EVAL", "--source", data / "val/red", *cheaply]
    assert "00_fake.png" in refused(*words, "--real", data / "val/blue", "--fake", "fake")
    assert "both --real and --fake" in refused(*words)


def test_outputs_match_sources_whose_names_demo_had_to_change(cli, data, cheaply):
    for folder, mark in (("source", ":"), ("fake", "_")):
        Path(folder).mkdir()
        for file in (data / "val/red").iterdir():
            shutil.copy(file, Path(folder, f"17{mark}{file.name}"))
    words = "--real", data / "val/blue", "--source", "source", "--fake", "fake", "--image_size", 32
    cli("--EVAL", *words, "--out", "out", *cheaply)
    assert scores()["scores"]["structure_lost"] == 0


def test_without_inception_the_rest_leads_at_any_size(cli, data, cheaply, tiny_dino):
    assert "inception" not in cli(*one_way(data, "run", *cheaply)).out.lower()
    said = cli("--mode", "eval", "--run_dir", "run", "--image_size", 96, *FEW, *cheaply)
    assert "Cannot download timm/inception_v3.tv_in1k. FID and KID need it" in said.err
    assert "red → blue: " in said.err
    assert "gap closed ↑" in said.out
    assert "accuracy" not in said.out
    report = scores("run/eval")
    assert (report["image_size"], "fid" in report["scores"]) == ([96, 96], False)
    checksum = hashlib.sha256((tiny_dino / "model.safetensors").read_bytes()).hexdigest()
    assert report["weights"]["dino"]["weights"] == checksum[:8]
    cli("--mode", "export", "--run_dir", "run")
    assert f"gap_closed: {report['scores']['gap_closed']}" in Path("run/export/share/README.md").read_text()


def test_offline_the_scores_say_what_is_missing(cli, refused, data, offline):
    assert "can flatter" in cli(*one_way(data, "run")).out
    said = cli("--mode", "eval", "--run_dir", "run", *FEW)
    assert "can flatter" in said.out
    assert "Cannot download facebook/dinov2-small" in said.err
    assert "scores" not in scores("run/eval")
    assert "eval.judge" in refused("--mode", "eval", "--run_dir", "run", "--set", "eval.judge=nowhere")
    assert "Cannot download timm" in refused(
        "--EVAL", "--real", data / "val/red", "--fake", data / "val/blue"
    )


def test_pairs_side_by_side_are_scored_by_halves(cli, cheaply, monkeypatch):
    for side in ("train", "val"):
        for path in (draw_photos(Path("own", side), TWO, count=8, size=(80, 80)) / "red").iterdir():
            left = np.asarray(Image.open(path))
            Path("pairs", side).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.hstack([left, 255 - left])).save(Path("pairs", side, path.name))
    cli(*tiny("pairs", "run", "--paired", *LARGE_ENOUGH, "--steps", 1, *cheaply))
    assert records("run")[-1]["eval/merit"] == pytest.approx(1 - records("run")[-1]["eval/partner_distance"])
    pretend(monkeypatch, lambda images, _: -images)
    cli("--mode", "eval", "--run_dir", "run", "--image_size", 80, *FEW, *cheaply)
    for pair in scores("run/eval")["pairs"].values():
        assert pair["psnr"] > 35
        assert pair["partner_distance"] < 0.01


def test_a_copy_of_dino_that_lacks_weights_is_refused(refused, data, tiny_dino):
    """transformers would fill the gap with random numbers."""
    tensors = load_file(tiny_dino / "model.safetensors")
    del tensors["layernorm.weight"]
    save_file(tensors, shutil.copytree(tiny_dino, Path("copy")) / "model.safetensors", {"format": "pt"})
    assert "lacks layernorm.weight" in refused(*one_way(data, "run", "--set", "eval.judge=copy"))


def test_any_network_gives_the_further_distances(cli, data, tiny_dino):
    for choice, name in (("dino", "facebook/dinov2-small"), (tiny_dino, tiny_dino.name)):
        words = ["--features", choice, "--set", "eval.judge=none", "--out", "out", "--overwrite"]
        cli("--EVAL", "--real", data / "train/blue", "--fake", data / "val/red", *words)
        assert scores()["classifier"]["features"]["name"] == name
        assert scores()["classifier"]["scores"]["kid"] > 0


def test_the_best_model_changes_the_domain_and_keeps_the_source():
    ranked = [(0.7, 0.3), (0.7, 0.6), (0.5, 0.3), (0.95, 0.97), (0, 0), (-0.1, 0.2), (-0.1, 1.2)]
    values = [selection_metric({"gap_closed": closed, "structure_lost": lost}) for closed, lost in ranked]
    assert values == sorted(set(values), reverse=True)


@pytest.mark.parametrize(
    ("failed", "word"),
    [((0, 0.68, 0.1), "only tints"), ((0, 0.02, 0.004), "copies"), ((0.9, 1, 0.3), "little of the input")],
)
def test_each_failure_is_named_with_its_direction(failed, word):
    names = ("gap_closed", "structure_lost", "content_l1")
    pairs = {"a → b": failed, "b → a": (0.5, 0.4, 0.1)}
    (warning,) = diagnose_gap({way: dict(zip(names, each, strict=True)) for way, each in pairs.items()})
    assert warning.startswith("a → b")
    assert word in warning


def with_attributes():
    """Two of them, each a square on noise. The rare one goes with the other."""
    labels = torch.tensor([[at % 4 == 0, at % 2 == 0 and at % 16 > 0] for at in range(96)]).long()
    Path("all").mkdir()
    for at, picture in enumerate(pictures_of(to_pixels(spotted(labels)))):
        picture.save(f"all/{at}.png")
    rows = (f"{at}.png,{a},{b}\n" for at, (a, b) in enumerate(labels.tolist()))
    Path("labels.csv").write_text("file,a,b\n" + "".join(rows))
    return "--set", "data.labels=labels.csv", "data.held_out=0.45"


def test_probes_judge_attributes_and_choose_the_best_model(cli, cheaply, monkeypatch):
    def tokens(_, pixels):
        """Random weights would not tell the squares apart."""
        return F.adaptive_avg_pool2d(pixels.movedim(3, 1) / 64 - 2, 4).flatten(1)[:, None].expand(-1, 2, -1)

    monkeypatch.setattr(Dino, "_tokens", tokens)
    said = cli(*tiny("all", "run", *LARGE_ENOUGH, "--steps", 1, *with_attributes(), *cheaply)).out
    last = records("run")[-1]
    assert "edits succeed" in said
    assert last["eval/merit"] >= (last["eval/success"] + last["eval/others_kept"]) / 3 - 1e-4

    def edited_by(edit):
        def apply(_, source, style):
            ((group, value),), raster = style.target.items(), source.picture.raster.copy()
            return source.picture._replace(raster=edit(raster, group, value))

        monkeypatch.setattr(Pipeline, "apply", apply)
        out = cli("--mode", "eval", "--run_dir", "run", "--overwrite", *FEW, *cheaply).out
        assert "others kept" in out
        return scores("run/eval")["scores"]

    def perfect(raster, group, value):
        drawn = to_pixels(spotted(torch.full((1, 2), value), seed=int(raster.sum())))[0].numpy()
        raster[SPOTS[group]] = drawn[SPOTS[group]]
        return raster

    copy, right = edited_by(lambda raster, *_: raster), edited_by(perfect)
    both = edited_by(lambda raster, group, value: perfect(perfect(raster, group, value), 1 - group, value))
    assert (copy["others_kept"], copy["gap_closed"]) == (1, 0)
    assert copy["success"] < 0.2 < 0.9 < min(right["success"], right["others_kept"])
    assert both["others_kept"] < 0.8


def test_the_best_model_of_attributes_succeeds_keeps_the_others_and_closes_the_gap():
    good = {"success": 0.9, "others_kept": 0.9, "gap_closed": 0.5}
    assert all(selection_metric(good | {name: 0.3}) < selection_metric(good) for name in good)
