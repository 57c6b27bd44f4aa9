"""The section `custom`."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import ganshift
from ganshift.models.recipes import build_for_training
from ganshift.settings.merge import gather_settings
from ganshift.settings.parser import parse
from ganshift.storage.tensor_file import read_tensor_file, write_tensor_file
from tests import own_parts
from tests.support import (
    CHECKOUT,
    MAIN,
    SHEETS,
    checkpoints,
    few_portraits,
    largest_difference,
    last_state,
    loader_of,
    need_module,
    pixels,
    records,
    run_process,
    tiny,
)


def part(name, /, **arguments):
    return {"_target_": name if "." in name else f"tests.own_parts.{name}", **arguments}


def config(file="own.yaml", **custom):
    Path(file).write_text(yaml.safe_dump({"custom": custom}))
    return "--config", file, "--eval_every", 0


def test_the_example_adds_a_loss_and_swaps_the_discriminator(cli):
    words = ["--mode", "train", "--config", CHECKOUT / "examples/edges.yaml", "--eval_every", 0]
    cli(*words, "--stop_at", 2, "--log_every", 1, "--set", "log.plots=false")
    cli(
        *words,
        "--stop_at",
        2,
        "--run_dir",
        "without",
        "--set",
        "custom.losses.edges._weight_=0",
        "log.plots=false",
    )
    state, without = last_state("runs/shoes"), last_state("without")
    assert records("runs/shoes")[-1]["g/edges"] > 0
    assert state["raw.discriminator.own.logits.weight"].shape == (3, 64 * 4 * 4)
    assert not torch.equal(state["raw.generator.stem.weight"], without["raw.generator.stem.weight"])
    assert ganshift.load("runs/shoes").groups["domain"] == ["boot", "sandal", "sneaker"]  # with no code


EVERYTHING = {
    "generator": part("Tint", dropout=0.2),
    "mapping": part("mapper"),
    "style_encoder": part("Reader"),
    "discriminator": part("Critic"),
    "losses": {"dark": part("darkness"), "square": part("torch.nn.MSELoss", _weight_=0.5)},
    "transforms": {"noise": part("Noise", amount=0.1)},
    "optimiser": part("Counting"),
    "scheduler": part("torch.optim.lr_scheduler.ExponentialLR", gamma=0.9),
}


def test_a_run_of_own_parts_resumes_and_repeats_bit_for_bit(cli, photos):
    words = config(**EVERYTHING)
    cli(*tiny(photos, "whole", *SHEETS, *words))
    cli(*tiny(photos, "broken", *words, "--stop_at", 3))
    first = last_state("broken")
    cli(*tiny(photos, "broken", *words))
    cli("--mode", "train", "--config", "whole/config-lock.yaml", "--run_dir", "again", "--eval_every", 0)
    whole = last_state("whole")
    assert largest_difference(whole, last_state("broken")) == 0
    assert largest_difference(whole, last_state("again")) == 0
    moved = {name for name in first if name.startswith("raw.") and not torch.equal(first[name], whole[name])}
    assert {name.split(".")[1] for name in moved} == {
        "generator",
        "mapping",
        "style_encoder",
        "discriminator",
    }
    assert not any("backbone" in name for name in moved)  # what the user froze stays frozen


def test_own_parts_give_the_same_run_on_two_workers(cli, photos, monkeypatch):
    words = [*config(**EVERYTHING | {"generator": part("Tint")}), "--precision", "fp64", "--clip_norm", 0.5]
    cli(*tiny(photos, "one", *words))
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    run_process([*MAIN, *tiny(photos, "two", *words, "--nproc", 2)])
    assert largest_difference(last_state("one"), last_state("two")) < 1e-12


def test_a_model_with_its_own_generator_asks_for_the_config(cli, refused, photos):
    words = config(generator=part("Tint", width=5, dropout=0.5))
    assert "--config run/config-lock.yaml" in cli(*tiny(photos, "run", *words, "--stop_at", 2)).out
    demo = [
        "--mode",
        "demo",
        "--pretrained_model",
        "run",
        "--rgb_demo",
        photos / "red/00.png",
        "--out",
        "out",
    ]
    other = config("other.yaml", generator=part("Tint", width=6))
    for command in (
        demo,
        [*demo, *other],
        tiny(photos, "run"),
        tiny(photos, "new", "--pretrained_model", "run"),
    ):
        message = refused(*command)
        assert "tests.own_parts.Tint" in message
        assert "--config" in message
    with pytest.raises(ganshift.UserError, match="Tint"):
        ganshift.load("run")

    cli(*demo, "--config", "run/config-lock.yaml")
    result = ganshift.load("run", config="own.yaml").translate(photos / "red/00.png", "blue")
    assert (np.asarray(result) == pixels("out/blue/00.png")).all()  # so dropout is off
    need_module("onnxruntime")
    cli("--mode", "export", "--pretrained_model", "run", *words)
    assert Path("run/export/generator.onnx").exists()


def test_an_own_generator_edits_masks(cli):
    cli(*tiny(few_portraits(), "run", *config(generator=part("Tint")), "--TRAIN_MASK", "--steps", 2))
    assert last_state("run")["generator.own.last.weight"].shape[0] > 3


@pytest.mark.parametrize("consent", [[], ["--allow_changes"], ["--restore", 4, "--no_strict"]])
def test_stored_files_import_nothing_by_their_own_word(cli, trained, photos, consent, monkeypatch):
    Path("planted.py").write_text("open('ran', 'w')\nclass Anything: ...")
    monkeypatch.syspath_prepend(Path.cwd())
    run, planted = shutil.copytree(trained, Path("run")), part("planted.Anything", _folder_=str(Path.cwd()))
    for path in (run / "model.safetensors", *checkpoints(run)):
        stored = read_tensor_file(path)
        header = {key: value for key, value in stored.header.items() if key != "checksum"}
        header["custom"] = {"generator": planted}
        header.get("training", {}).get("settings", {}).update({"custom.losses": {"a": planted}})
        write_tensor_file(path, header["format"], replace(stored, header=header))
    lock = run / "config-lock.yaml"
    lock.write_text(lock.read_text().replace("optimiser: null", f"optimiser: {json.dumps(planted)}"))

    cli("--mode", "test", "--pretrained_model", run, status=2)
    cli(*tiny(photos, "new", "--pretrained_model", run), status=2)
    cli(*tiny(photos, run, *consent, "--eval_every", 0), status=0 if consent == ["--allow_changes"] else 2)
    assert not Path("ran").exists()
    assert "planted" not in sys.modules


def test_only_a_file_that_the_user_passes_names_code(refused, photos):
    assert "cannot name code" in refused(*tiny(photos, "run", "--set", "custom.optimiser._target_=a.B"))
    Path("datasets").mkdir()
    config("datasets/shoes.yaml", optimiser=part("a.B"))
    assert "names code" in refused("--mode", "train")
    Path("datasets/shoes.yaml").write_text("extends: base.py")
    Path("datasets/base.py").write_text("open('ran', 'w')")
    assert "extends a Python file" in refused("--mode", "train")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("file", "name"),
    [("datasets/pets.yaml", "pets"), ("datasets/shoes.yaml", "shoes"), ("AFHQ.yaml", "AFHQ")],
)
@pytest.mark.parametrize(
    "text", ["extends: base.py", "custom: {optimiser: {_target_: base.B}}", "eval: {features: script.pt}"]
)
def test_a_file_that_is_found_by_a_data_sets_name_runs_no_code(refused, file, name, text):
    Path("datasets").mkdir()
    Path(file).write_text(text)
    Path(file).with_name("base.py").write_text("open('ran', 'w')\ntrain = dict(seed=1)")
    assert f"--dataset {file}" in refused("--mode", "train", "--dataset", name)
    assert not Path("ran").exists()
    gather_settings(parse(["--mode", "train", "--dataset", file]))


def test_a_loss_pulls_at_its_weight(cli, photos):
    def darkness(run, weight):
        cli(*tiny(photos, run, *config(losses={"dark": part("darkness", _weight_=weight)}), "--lr", 0.01))
        return records(run)[-1]["g/dark"]

    assert darkness("with", 100) < darkness("without", 0) / 2


def test_a_loss_is_in_evaluation_mode_and_one_without_a_gradient_is_named_once(cli, photos):
    words = config(losses={"flat": part("detached"), "dropping": part("Dropping")})
    assert cli(*tiny(photos, "run", *words, "--steps", 2)).err.count("detached gave a result without") == 1
    assert records("run")[-1]["g/dropping"] == 0


def test_an_optimiser_takes_the_steps(cli, photos):
    words = [*config(optimizer=part("torch.optim.Rprop")), "--lr", 0.01, "--set", "train.layer_rates=false"]
    cli(*tiny(photos, "run", *words, "--stop_at", 1))
    before = loader_of(*tiny(photos, "run"))
    change = (
        last_state("run")["raw.generator.stem.weight"]
        - build_for_training(before.arch, 0).generator.stem.weight
    )
    assert change.abs().detach() == pytest.approx(0.01, rel=1e-3)
    changed = ["--allow_changes", "--stop_at", 2, "--set", "custom.optimiser.etas=[0.4, 1.1]"]
    assert "its state starts anew" in cli(*tiny(photos, "run", *words, *changed)).err
    assert not any(name.startswith("adam.") for name in last_state("run"))


def test_a_transform_changes_every_training_photo(photos):
    loader = loader_of(*tiny(photos, "run", *config(transforms={"black": part("blacken")})))
    (batch,) = loader.batches(range(1, 2), range(4))
    assert batch.source.unique().tolist() == batch.references.unique().tolist() == [-1]


def test_a_metric_stands_among_the_scores(cli, trained, photos):
    words = config(metrics={"light": part("brightness")})[:2]
    assert "light" in cli("--mode", "eval", "--pretrained_model", trained, "--out", "out", *words).out
    pairs = json.loads(Path("out/scores.json").read_text())["classifier"]["latent"]["pairs"]
    assert pairs["red → blue"]["light"] == pytest.approx((210 + 40 + 30) / 3 / 127.5 - 1, abs=0.05)
    cli(*tiny(photos, "run", *words, "--steps", 1))
    assert "eval_reference/light" in records("run")[-1]


def test_a_logger_gets_each_record_and_sheet(cli, photos):
    cli(*tiny(photos, "run", "--eval_every", 0, "--stop_at", 2))
    cli(*tiny(photos, "run", *SHEETS, *config(loggers={"notes": part("Notebook", name="notes.txt")})))
    notes = [json.loads(line) for line in Path("run/notes.txt").read_text().splitlines()]
    assert [each.pop("sheet") for each in notes] == [None, None, None, "step-000000006.png"]
    assert notes == records("run")[2:]


@pytest.mark.parametrize(
    ("attributes", "groups"),
    [
        (False, {"domain": ["blue", "green", "red"]}),
        (True, {"colour": ["blue", "green", "red"], "odd": ["no", "yes"]}),
    ],
)
def test_a_data_set_gives_the_images_and_labels(cli, refused, photos, attributes, groups, monkeypatch):
    words = [
        each for each in tiny("", "run", *config(dataset=part("Swatches", attributes=attributes))) if each
    ]
    words.remove("--dataset")
    cli(*words, "--stop_at", 2)
    assert ganshift.load("run").groups == groups
    assert "resumed at step 2" in cli(*words, "--stop_at", 3).out
    cli("--mode", "test", "--pretrained_model", "run")
    monkeypatch.setitem(own_parts.COLOURS, "red", (255, 0, 0))
    assert "training files changed" in refused(*words)


def test_a_python_file_may_define_its_parts(cli, photos):
    Path("experiment.py").write_text(
        "def mean(output, source, factor):\n    return factor * output.mean()\n"
        "custom = dict(losses=dict(mean=dict(_target_=mean, factor=1e-4)))\n"
    )
    cli(*tiny(photos, "run", "--config", "experiment.py", "--eval_every", 0))
    Path("elsewhere").mkdir()
    again = ["--mode", "train", "--config", "../run/config-lock.yaml", "--run_dir", ".", "--eval_every", 0]
    run_process([*MAIN, *again, "--set", "log.plots=false"], cwd="elsewhere")
    assert largest_difference(last_state("run"), last_state("elsewhere")) == 0
    assert 0 < abs(records("run")[-1]["g/mean"]) < 1e-3


@pytest.mark.parametrize(
    ("custom", "said"),
    [
        ({"generator": part("nowhere.Thing")}, "Cannot import nowhere.Thing"),
        ({"generator": {"width": 3}}, "needs an import path"),
        ({"generater": part("Tint")}, "Did you mean 'custom.generator'"),
        ({"generator": part("Tint", depth=3)}, "unexpected keyword argument 'depth'"),
        ({"generator": part("torch.nn.Identity")}, "weights to learn"),
        ({"discriminator": part("Critic", outputs=1)}, "shape (6, 3) here, and gave (6, 1)"),
        ({"losses": part("darkness")}, "needs a name"),
        ({"losses": {"cycle": part("darkness")}}, "another name"),
        ({"optimiser": part("torch.optim.SGD", lr=1)}, "Set train.lr"),
        ({"scheduler": part("torch.optim.lr_scheduler.ReduceLROnPlateau")}, "number of steps alone"),
        ({"losses": {"a": part("darkness", weight=2)}}, "is written _weight_"),
        ({"losses": {"a": part("darkness", goal="${train.lr}")}}, "is not filled in"),
        ({"discriminator": part("torch.nn.LazyLinear", out_features=3)}, "lazy layer"),
        (
            {"scheduler": part("torch.optim.lr_scheduler.MultiStepLR", milestones=["1epoch"])},
            "counts in steps",
        ),
        ({"loggers": {"a": part("Noise", amount=1)}}, "needs a method write"),
    ],
)
def test_a_faulty_part_gets_one_clear_message(refused, photos, custom, said):
    assert said in refused(*tiny(photos, "run", *config(**custom)))


def test_a_batch_norm_is_named(cli, photos):
    words = config(discriminator=part("Critic", batch_norm=True))
    assert "discriminator.own.norm mixes samples" in cli(*tiny(photos, "run", *words, "--steps", 1)).err
