import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ganshift.config import Settings
from ganshift.settings.merge import KEYS, gather_settings
from ganshift.settings.parser import EVERY_FLAG, parse
from tests.support import CHECKOUT, resolved, run_process


def settings_of(*words):
    return gather_settings(parse(["--mode", "train", *words]))


def test_later_layers_win():
    Path("set.yaml").write_text("data: {root: x}\ntrain: {steps: 1, seed: 1, batch_size: 1, lr: 1, f_lr: 1}")
    Path("a.yaml").write_text("train: {seed: 2, batch_size: 2, lr: 2, f_lr: 2}")
    Path("b.yaml").write_text("train: {batch_size: 3, lr: 3, f_lr: 3}")
    train = settings_of(
        *(
            "--set",
            "train.f_lr=5",
            "--lr",
            "4",
            "--f_lr",
            "4",
            "-c",
            "a.yaml",
            "-c",
            "b.yaml",
            "-d",
            "set.yaml",
        )
    ).train
    assert (train.steps, train.seed, train.batch_size, train.lr, train.f_lr) == (1, 2, 3, 4, 5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_yaml_is_read_as_people_mean_it(encoding, tmp_path):
    Path("sub").mkdir()
    lines = [
        "data:",
        "  root: ../2024",
        "  name: no",
        "train:  # café",
        "\tlr:\t1e-4",
        "\tseed: 010",
        "run:",
        "  restart: yes",
    ]
    text = "\r\n".join(lines)
    Path("sub/a.yaml").write_bytes(text.encode(encoding))
    settings = settings_of("--config", "sub/a.yaml")
    assert (settings.data.root, settings.data.name) == (tmp_path / "2024", "no")
    assert (settings.train.lr, settings.train.seed, settings.run.restart) == (1e-4, 10, True)
    assert settings.data.builtin is None


@pytest.mark.parametrize("spelt", [r"photos\new\table", r'"photos\new\table"', r'"photos\\new\\table"'])
def test_a_windows_path_keeps_its_folders(spelt, tmp_path):
    Path("a.yaml").write_text(f"data:\n  root: {spelt}\n  labels: ~\n  masks: ~/m\n  classes: [no, on]")
    data = settings_of("--dataset", "a.yaml").data
    assert (data.root, data.labels) == (tmp_path / "photos/new/table", None)
    assert (data.masks, data.classes) == (Path.home().resolve() / "m", ("no", "on"))


@given(
    st.lists(
        st.dictionaries(st.sampled_from(["steps", "seed", "batch_size"]), st.integers(1, 99)),
        min_size=5,
        max_size=5,
    )
)
def test_each_setting_comes_from_the_last_layer_that_gives_it(layers):
    *files, flags, assignments = layers
    for name, layer in zip("dab", files, strict=True):
        Path(f"{name}.yaml").write_text(f"train: {layer}")
    words = [f"--set=train.{key}={value}" for key, value in assignments.items()]
    words += [f"--{key}={value}" for key, value in flags.items()]
    found = settings_of(*words, "-c", "a.yaml", "-d", "d.yaml", "-c", "b.yaml").train.model_dump(
        exclude_unset=True
    )
    assert found == {key: value for layer in layers for key, value in layer.items()}


def test_a_local_data_set_wins_over_the_packaged_one(tmp_path):
    assert settings_of("--dataset", "afhq").data.root == tmp_path / "data/afhq"
    Path("datasets").mkdir()
    Path("datasets/AFHQ.yaml").write_text("data: {root: mine}")
    assert settings_of("--dataset", "AFHQ").data.root == tmp_path / "datasets/mine"


@pytest.mark.parametrize("name", ["shoes", "portraits", "AFHQ"])
def test_a_folder_of_ones_own_wins_over_a_built_in_name_unless_it_is_a_run(name, tmp_path):
    Path(name).mkdir()
    data = settings_of("--dataset", name).data
    assert (data.root, data.builtin) == (tmp_path / name, None)
    Path(name, "config-lock.yaml").touch()
    assert settings_of("--dataset", name).data.root != tmp_path / name


def test_a_file_may_extend_the_built_in_set_of_its_own_name():
    Path("shoes.yaml").write_text("extends: shoes\ntrain: {seed: 5}")
    settings = settings_of("--dataset", "shoes")
    assert (settings.data.builtin, settings.train.seed) == ("shoes", 5)


@pytest.mark.parametrize("version", ["1", "7", "1.0", "final", "20240101"])
def test_a_version_in_a_file_of_ones_own_sets_nothing(version):
    Path("mine.yaml").write_text(f"version: {version}\ntrain: {{recipe: fast}}")
    assert settings_of("--config", "mine.yaml").chose("train.recipe")


def test_afhq_has_the_published_settings():
    assert settings_of("--dataset", "AFHQ").has("train.recipe")
    settings = resolved(settings_of("--dataset", "AFHQ", "--recipe", "stargan2"))
    train, loss, model = settings.train, settings.loss, settings.model
    assert (train.steps, train.batch_size, train.lr, train.ema_decay, train.ema_ramp) == (
        100_000,
        8,
        1e-4,
        0.999,
        0,
    )
    assert train.f_lr == pytest.approx(1e-6)
    assert loss.content == 0
    assert (loss.r1, loss.style, loss.cycle, loss.diversity, loss.classify) == (1, 1, 1, 2, 0)
    assert (model.base_width, model.max_width, model.downsamples, model.bottlenecks) == (64, 512, 4, 2)


def test_spellings_and_aliases():
    settings = settings_of(
        "--Batch-Size=3", "--gpu", "-1", "-j", "2", "--dist-port", "99", "--HOROVOD", "--load_last"
    )
    hardware = settings.hardware
    assert (settings.train.batch_size, hardware.gpu, hardware.num_workers, hardware.master_port) == (
        3,
        "-1",
        2,
        99,
    )
    assert (hardware.backend, settings.train.scaling) == ("horovod", "linear")
    assert settings_of("--world_size", "8", "--nnodes", "2").hardware.nproc == 4
    assert parse(["-m", "test", "--DEMO_PATH", "in"]).mode == "demo"
    assert all(flag.key in KEYS for flag in EVERY_FLAG)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("train: {step: 3}", "unknown key 'train.step'. Did you mean 'train.steps'?"),
        ("lr: 3", "Did you mean 'train.lr'?"),
        ("train: {steps: many}", "train.steps cannot be 'many'"),
        ("train: {steps: true}", "train.steps cannot be"),
        ("train: {lr: .nan}", "train.lr cannot be"),
        ("data: {image_size: 100}", "multiples of 16, such as 96x96"),
        ("train:\n  lr: 1\n  lr: 2", "line 3: not valid YAML: the key 'lr' stands twice"),
        ("train:\n\t\tlr: 1\n  seed: 2", "not both"),
        ("data: {root: 'C:\\photos'}", "Windows drive"),
        ("train: " + "[" * 30 + "]" * 30, "nested more than 20"),
        ("a: &a [*a]", "more than 20,000 values"),
        (
            "a0: &a0 x" + "".join(f"\na{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(40)),
            "more than 20,000 values",
        ),
        pytest.param("#" * 1_000_001, "limit for a settings file", id="huge"),
        ("- a", "must hold sections"),
        (
            "version: 99\ndata: {sampled: 1, held_out: 0.1}\ntrain: {recipe: fast, seed: 0, scaling: fixed}",
            "Upgrade",
        ),
    ],
)
def test_a_bad_file_is_named_with_its_fault(refused, text, expected):
    Path("bad.yaml").write_text(text)
    message = refused("--mode", "train", "--config", "bad.yaml")
    assert "bad.yaml" in message
    assert expected in message


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--stpes", "3"], "Did you mean '--steps'?"),
        (["--steps", "0"], "--steps: train.steps cannot be '0'"),
        (["--set", "loss.cycle"], "section.key=value"),
        (["--dataset", "shoe"], "Did you mean 'shoes'?"),
        (["--dataset", "~nobody-here"], "no data folder"),
        (["--dataset", "AFHQ"], "AFHQ comes from"),
        (["--config", "none.yaml"], "no settings file"),
        (["--set", "model.downsamples=5"], "halved 3 times"),
    ],
)
def test_a_bad_command_is_refused_and_writes_nothing(refused, words, expected):
    assert expected in refused("--mode", "train", *words)
    assert not Path("runs").exists()


@given(st.integers(1, 10**6), st.floats(1e-9, 1), st.sampled_from(["32", "96x160", "64X48"]))
def test_settings_survive_their_plain_form(steps, lr, size):
    settings = Settings().replace({"train.steps": steps, "train.lr": lr, "data.image_size": size})
    assert Settings().replace(settings.flat()).flat() == settings.flat()
    assert settings.fill({"train.steps": 7, "train.seed": 7}).flat() == settings.flat() | {"train.seed": 7}


@pytest.mark.parametrize("word", ["--help", "--mistake"])
def test_help_and_mistakes_answer_without_torch(word):
    imports = run_process([sys.executable, "-X", "importtime", CHECKOUT / "main.py", word], None).err
    assert "argparse" in imports
    assert "torch" not in imports


@pytest.mark.parametrize(
    ("words", "on"),
    [
        ("--ALL_ATTR=1", True),
        ("--ALL_ATTR 1", True),
        ("--all-attr=True", True),
        ("--ALL_ATTR=0", False),
        ("--ALL_ATTR 0", False),
    ],
)
def test_a_switch_takes_smiles_one_or_zero(words, on):
    asked = gather_settings(parse(["--mode", "train", *words.split(), "--seed", "1", "--HAT=1", "--BANGS=0"]))
    assert (asked.data.all_attributes, asked.train.seed, asked.data.attributes) == (on, 1, ("hat",))


def test_a_switch_with_zero_overrides_a_file():
    Path("mod.yaml").write_text("model: {modulated: true}")
    assert not gather_settings(parse(["--mode", "train", "--config", "mod.yaml", "--MOD=0"])).model.modulated


def test_a_switch_with_another_value_is_refused(refused):
    assert "on or off" in refused("--mode", "train", "--ALL_ATTR=hat")
