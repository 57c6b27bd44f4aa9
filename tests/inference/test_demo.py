import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import ganshift
from ganshift.inference.outputs import output_stems
from ganshift.labels.groups import Groups
from ganshift.media.sheets import GAP
from tests.support import SHEETS, checkpoints, draw_photos, pixels, tiny


@pytest.fixture
def demo(trained):
    """The start of a command that has only the model file."""
    return [
        "--mode",
        "demo",
        "--pretrained_model",
        shutil.copy(trained / "model.safetensors", "lone.safetensors"),
    ]


def written(folder="results"):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.png"))


def picture(path, size=(20, 30), mode="RGB"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 4), np.uint8)
    Image.fromarray(noise).convert(mode).save(path)
    return path


def test_a_nested_folder_keeps_its_shape_and_its_sizes(cli, demo):
    sizes = {"a.jpg": (33, 17), "a.png": (1, 1), "x/y/b.webp": (2, 300)}
    for name, size in sizes.items():
        picture(f"in/{name}", size)
    Path("in/broken.png").write_text("no")
    assert "broken.png" in cli(*demo, "--rgb_demo", "in", "--target", "RED").err
    assert written() == ["red/a.jpg.png", "red/a.png.png", "red/x/y/b.png", "sheet.png"]
    assert [Image.open(f"results/{name}").size for name in written()[:3]] == list(sizes.values())


def test_the_default_is_each_target_and_alpha_is_kept(cli, demo):
    cli(*demo, "--rgb_demo", picture("a.png", mode="RGBA"))
    assert written() == ["blue/a.png", "green/a.png", "red/a.png", "sheet.png"]
    assert np.array_equal(pixels("results/red/a.png")[..., 3], pixels("a.png")[..., 3])


def test_a_style_depends_on_the_seed_and_its_number_alone(cli, demo):
    words = [*demo, "--target", "red", "--rgb_demo"]
    picture("in/a.png"), picture("in/b.png")
    cli(*words, "in", "--samples", 2, "--out", "two")
    cli(*words, "in/b.png", "--out", "one", "--seed", 0)
    cli(*words, "in/b.png", "--out", "seeded", "--seed", 1)
    first = pixels("one/red/b.png")
    assert np.array_equal(first, pixels("two/red/a__1.png"))
    assert not np.array_equal(first, pixels("two/red/a__2.png"))
    assert not np.array_equal(first, pixels("seeded/red/b.png"))


def test_references_are_labelled_by_their_folder_or_by_target(cli, demo, photos):
    for name in ("Red/00.png", "Red/01.png", "blue/00.png"):
        Path("refs", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photos / name.lower(), Path("refs", name))
    words = [*demo, "--rgb_demo", picture("a.png"), "--ref_demo"]
    cli(*words, "refs")
    assert written() == ["blue/a.png", "red/a__00.png", "red/a__01.png", "sheet.png"]
    cli(*words, shutil.copy("refs/Red/01.png", "loose.png"), "--target", "red", "--out", "o")
    assert np.array_equal(pixels("o/red/a.png"), pixels("results/red/a__01.png"))
    assert not np.array_equal(pixels("o/red/a.png"), pixels("results/red/a__00.png"))


def test_other_results_and_inputs_are_not_overwritten(cli, refused, demo):
    words = [*demo, "--rgb_demo", Path(picture("in/a.png")).parent, "--out", "in/out"]
    cli(*words)
    cli(*words)
    assert len(written("in/out")) == 4
    assert "--overwrite" in refused(*words, "--seed", 1)
    cli(*words, "--seed", 1, "--overwrite")
    assert "could replace it" in refused(*demo, "--rgb_demo", "in/out/red", "--out", "in/out", "--overwrite")


def test_a_data_folder_is_not_taken_for_results(refused, demo, own_photos):
    before = (own_photos / "red/00.png").read_bytes()
    assert "blue, green, red" in refused(*demo, "--rgb_demo", picture("00.png"), "--out", own_photos)
    assert (own_photos / "red/00.png").read_bytes() == before
    assert "is a file" in refused(*demo, "--rgb_demo", "00.png", "--out", shutil.copy("00.png", "notes"))


def test_test_takes_a_target(cli, refused, trained):
    words = ["--mode", "test", "--pretrained_model", trained]
    assert "Unknown target" in refused(*words, "--target", "pink")
    assert "--samples has no effect" in cli(*words, "--out", "all", "--samples", 2).err
    cli(*words, "--out", "one", "--target", "red")
    assert pixels("all/latent.png").shape[1] - pixels("one/latent.png").shape[1] == 8 * 100


def test_an_input_may_lie_beside_the_outputs(cli, demo):
    cli(*demo, "--rgb_demo", picture("a.png"), "--out", ".", "--target", "red")
    assert Path("red/a.png").exists()


def test_mistakes_are_explained(refused, demo):
    assert "blue, green, red. Did you mean 'green'?" in refused(
        *demo, "--rgb_demo", picture("a.png"), "--target", "gren"
    )
    assert "--rgb_demo" in refused(*demo)
    assert "no file or folder" in refused(*demo, "--rgb_demo", "nothing")
    assert "There is no model" in refused("--mode", "demo", "--rgb_demo", "a.png")
    assert not Path("results").exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[: len(b) // 2],
        lambda b: b"",
        lambda b: b"<html>" * 99,
        lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:],
    ],
    ids=["cut", "empty", "html", "one bit"],
)
def test_a_damaged_model_is_refused(refused, demo, damage):
    model = Path(demo[-1])
    model.write_bytes(damage(model.read_bytes()))
    assert "damaged" in refused(*demo, "--rgb_demo", picture("a.png"))


def test_a_newer_format_asks_for_an_upgrade(refused, demo):
    with safe_open(demo[-1], "pt") as file:
        header = json.loads(file.metadata()["ganshift"]) | {"version": 99}
    save_file(load_file(demo[-1]), "new.safetensors", {"ganshift": json.dumps(header)})
    assert "Upgrade ganshift" in refused(*demo[:-1], "new.safetensors", "--rgb_demo", picture("a.png"))


def test_a_checkpoint_serves_as_a_model(cli, demo, trained):
    cli(*demo, "--rgb_demo", picture("a.png"))
    cli(*demo[:-1], checkpoints(trained)[-1], "--rgb_demo", "a.png", "--out", "o")
    assert np.array_equal(pixels("o/red/a.png"), pixels("results/red/a.png"))


def test_training_samples_test_and_demo_show_the_same_pixels(cli):
    draw_photos(Path("d"), size=(16, 16))
    cli(*tiny("d", "run", *SHEETS))
    cli("--mode", "test", "--run_dir", "run")
    held_out = Path("run/held-out.txt").read_text().split()[0]
    cli("--mode", "demo", "--run_dir", "run", "--rgb_demo", f"d/{held_out}", "--seed", 0)
    cell = pixels(f"run/demo/red/{Path(held_out).name}").repeat(6, 0).repeat(6, 1)
    for sheet in map(pixels, ("run/test/latent.png", "run/samples/step-000000006.png")):
        corners = np.argwhere((sheet == cell[0, 0]).all(2))
        assert any(np.array_equal(sheet[y : y + 96, x : x + 96], cell) for y, x in corners)


def test_test_takes_other_data_with_the_same_domains(cli, refused, trained):
    words = ["--mode", "test", "--pretrained_model", trained, "--out", "o", "--dataset_test"]
    cli(*words, draw_photos(Path("same")))
    assert written("o") == ["latent.png", "reference.png"]
    assert "cat, dog" in refused(*words, draw_photos(Path("other"), {"cat": (0, 0, 0), "dog": (9, 9, 9)}))


def test_test_draws_a_column_for_each_of_several_models(cli, refused, photos, trained):
    cli(*tiny(photos, "larger", "--image_size", 32, "--stop_at", 1, "--eval_every", 0))
    words = ["--mode", "test", "--target", "red", "--pretrained_model", trained, "larger"]
    cli(*words)
    assert written() == ["comparison.png"]
    sheet, cell = pixels("results/comparison.png"), 96
    source, first, second = (sheet[40 : 40 + cell, -at * (cell + GAP) :][:, :cell] for at in (3, 2, 1))
    blue = (path for path in Path("larger/held-out.txt").read_text().split() if path.startswith("blue"))
    expected = [np.asarray(ganshift.load("larger").translate(photos / each, "red")) for each in blue]
    assert min(abs(each.mean((0, 1)) - second.mean((0, 1))).max() for each in expected) < 3
    assert abs(source - first).mean() > 1 < abs(first - second).mean()

    cli(*tiny(draw_photos(Path("d"), {"cat": (0, 0, 0), "dog": (9, 9, 9)}), "pets", "--stop_at", 1))
    assert "other targets" in refused(*words, "pets", "--out", "o")


def test_a_comparison_shows_nothing_that_one_model_has_learnt_from(cli, photos, trained, monkeypatch):
    shown, sheet = [], Image.new("RGB", (1, 1))
    monkeypatch.setattr(
        "ganshift.test.comparison_sheet", lambda _, images, only: shown.extend(images.paths) or sheet
    )
    cli(
        *tiny(
            photos,
            "warier",
            "--image_size",
            32,
            "--stop_at",
            1,
            "--eval_every",
            0,
            "--set",
            "data.held_out=0.5",
        )
    )
    cli("--mode", "test", "--pretrained_model", trained, "warier")
    first, second = (set(Path(run, "held-out.txt").read_text().split()) for run in (trained, "warier"))
    assert set(shown) == first & second < second


@given(st.sets(st.from_regex(r"([aA:_]/)?[aA:_](\.jpg|~2)?\.(jpg|png|PNG)", fullmatch=True), max_size=12))
def test_no_two_inputs_share_an_output(paths):
    stems = output_stems(sorted(paths))
    assert len({stem.lower() for stem in stems}) == len(paths)
    assert ":" not in "".join(stems)


def test_targets_name_values_of_several_groups():
    groups = Groups.of({"hat": ["no", "yes"], "Bangs": ["no", "yes"]})
    assert groups.parse("bangs=NO, hat=yes") == {0: 1, 1: 0}
    assert groups.name({1: 0, 0: 1}) == "hat=yes,Bangs=no"
