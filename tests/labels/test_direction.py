"""--names and --direction."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ganshift
from ganshift.labels.groups import Groups, parse_direction
from ganshift.main import main
from ganshift.misc.errors import UserError
from tests.metrics.test_eval import scores
from tests.support import SHEETS, draw_photos, loader_of, tiny


@pytest.fixture(scope="module")
def lettered(tmp_path_factory):
    return draw_photos(tmp_path_factory.mktemp("d") / "d", {"trainA": (200, 0, 0), "trainB": (0, 0, 200)})


@pytest.fixture(scope="module")
def one_way(lettered, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-way") / "run"
    words = "--names", "red,blue", "--direction", "AtoB", "--steps", 2
    assert main(tiny(lettered, folder, *words, *SHEETS)) == 0
    return folder


def written(cli, model, photos, *words):
    """The folders that `demo` makes, and what it says."""
    out = f"out{len(list(Path().iterdir()))}"
    said = cli(
        "--mode", "demo", "--pretrained_model", model, "--rgb_demo", photos / "red", "--out", out, *words
    )
    return sorted(each.name for each in Path(out).iterdir() if each.is_dir()), said.out + said.err


@pytest.mark.parametrize(
    ("domains", "text", "expected"),
    [
        (["zebra", "horse"], "horse:zebra", (1, 0)),
        (["zebra", "horse"], " Horse : ZEBRA", (1, 0)),
        (["zebra", "horse"], "AtoB", (0, 1)),
        (["zebra", "horse"], "btoa", (1, 0)),
        (["B", "C"], "CtoB", (1, 0)),
        (["9:00", "21:00"], "21:00:9:00", (1, 0)),
        *((["cat", "dog"], text, None) for text in ("cat", "cat:cat", "cat:cow", "AtoC", "AtoA", "")),
    ],
)
def test_how_a_direction_is_written(domains, text, expected):
    groups = Groups.of({"domain": domains})
    if expected:
        assert parse_direction(text, groups) == expected
    else:
        with pytest.raises(UserError, match="The domains are: cat, dog"):
            parse_direction(text, groups)


def test_names_go_in_the_order_of_the_letters_and_training_keeps_to_the_direction(lettered):
    loader = loader_of("--dataset", lettered, "--names", "red,blue", "--direction", "blue:red")
    assert loader.arch.groups.names == ["red", "blue"]
    (batch,) = loader.batches(range(1, 2), range(30))
    assert (batch.source.mean((2, 3)).argmax(1) == 2).all()
    assert (batch.references.mean((3, 4)).argmax(2) == 0).all()


def test_names_that_do_not_fit_are_refused(refused, lettered, photos, drawn):
    for names in ("a", "a,b,c", "cat,Cat"):
        assert "each of A, B" in refused(*tiny(lettered, "run", "--names", names))
    assert "have names already" in refused(*tiny(photos, "run", "--names", "a,b,c"))
    assert "one group" in refused(*tiny(drawn, "run", "--direction", "AtoB"))


def test_a_model_applies_its_direction_by_default(cli, one_way, photos):
    assert written(cli, one_way, photos)[0] == ["blue"]
    model, picture = ganshift.load(one_way), Image.open(photos / "red/00.png")
    assert np.array_equal(model.translate(picture), model.translate(picture, "blue"))
    cli("--mode", "eval", "--pretrained_model", one_way, "--out", "out")
    assert list(scores()["classifier"]["latent"]["pairs"]) == ["red → blue"]


def test_a_direction_that_was_never_learnt_is_refused(refused, one_way, photos):
    start, path = ["--pretrained_model", one_way, "--out", "out"], photos / "blue/00.png"
    for words in ("--target red", "--direction blue:red", "--rgb_label blue", "--target red --web"):
        assert "learnt only" in refused("--mode", "demo", *start, "--rgb_demo", path, *words.split())
    assert not Path("out").exists()
    assert "red:blue" in refused("--mode", "test", *start, "--target", "red")
    model = ganshift.load(one_way)
    for call in (
        lambda: model.translate(path, "red"),
        lambda: model.translate(path, "red", path),
        lambda: model.translate(path, label="blue"),
        lambda: model.translate(path, style=replace(model.styles()[0], target={0: 0})),
        lambda: model.styles("red", codes=np.zeros((1, 16))),
    ):
        with pytest.raises(UserError, match="only red:blue"):
            call()


def test_demo_leaves_out_the_inputs_own_domain_or_says_how_to(cli, trained, photos):
    assert written(cli, trained, photos, "--direction", "red:green")[0] == ["green"]
    assert written(cli, trained, photos, "--rgb_label", "red")[0] == ["blue", "green"]
    folders, said = written(cli, trained, photos)
    assert folders == ["blue", "green", "red"]
    assert "--direction blue:green" in said


def test_a_model_that_learnt_every_direction_doubts_no_target(cli, trained, photos):
    folders, said = written(cli, trained, photos, "--direction", "red:green", "--target", "blue")
    assert folders == ["blue"]
    assert "learnt only" not in said


def test_a_reference_is_not_taken_for_the_inputs_own_domain(cli, trained, photos):
    words = ["--ref_demo", shutil.copy(photos / "red/00.png", "reference.png")]
    (guess,), _ = written(cli, trained, photos, *words)
    (other,), _ = written(cli, trained, photos, *words, "--rgb_label", guess)
    assert other != guess


def test_references_of_the_inputs_own_domain_are_left_out(cli, trained, photos):
    for name in ("red", "blue"):
        Path("refs", name).mkdir(parents=True)
        shutil.copy(photos / name / "00.png", Path("refs", name))
    folders, said = written(cli, trained, photos, "--rgb_label", "red", "--ref_demo", "refs")
    assert (folders, "Left out 1 reference" in said) == (["blue"], True)


def test_a_lettered_folder_says_what_a_reference_shows(cli, lettered, photos):
    cli(*tiny(lettered, "run", "--steps", 1, "--eval_every", 0))
    for letter in "AB":
        assert written(cli, "run", photos, "--ref_demo", lettered / f"train{letter}/00.png")[0] == [letter]


def test_a_lettered_model_can_be_named_later(cli, lettered, photos):
    cli(*tiny(lettered, "run", "--steps", 1, "--eval_every", 0))
    assert written(cli, "run", photos, "--names", "red,blue", "--direction", "red:blue")[0] == ["blue"]
    cli("--mode", "test", "--run_dir", "run", "--names", "red,blue")


def test_a_resume_may_spell_the_direction_otherwise(cli, refused, lettered):
    words = tiny(lettered, "run", "--names", "red,blue", "--steps", 3)
    cli(*words, "--direction", "AtoB", "--stop_at", 1)
    assert "data.direction" in refused(*words, "--direction", "blue:red")
    assert "resumed at step 1" in cli(*words, "--direction", "red:blue").out


def test_no_score_rests_on_the_direction_that_was_not_trained(cli, one_way):
    cli("--mode", "eval", "--pretrained_model", one_way, "--out", "out", "--set", "eval.styles=2")
    pairs = scores()["classifier"]["latent"]["pairs"]
    assert list(pairs) == ["red → blue"]
    assert (pairs["red → blue"]["f1"], pairs["red → blue"]["average_precision"]) == (None, None)
    assert 0 <= pairs["red → blue"]["accuracy"] <= 1
