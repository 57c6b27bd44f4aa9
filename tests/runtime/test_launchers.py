"""Real launchers, on loopback."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from ganshift.main import main
from ganshift.runtime.spawn import free_port
from tests.slurm import slurm
from tests.support import (
    MAIN,
    SHEETS,
    checkpoints,
    largest_difference,
    last_state,
    records,
    run_process,
    tiny,
)
from tests.tiny_backbone import tiny_photo
from tests.workers import alive, background, launch, listening, patched, recorded, training, wait_until

UNWATCHED = ["--eval_every", "0"]
EXACT = [*UNWATCHED, "--precision", "fp64", "--lr", "1e-4", "--steps", "10", "--set", "train.augment=0.5"]
ENDLESS = [*UNWATCHED, "--steps", "1000000"]


@pytest.fixture(scope="module")
def alone(photos, tmp_path_factory):
    """The run of one process, by recipe."""
    runs = {recipe: tmp_path_factory.mktemp(recipe) for recipe in ("fast", "stargan2")}
    for recipe, folder in runs.items():
        assert main(tiny(photos, folder, *EXACT, "--recipe", recipe)) == 0
    return runs


def assert_same_run(expected, found):
    weights = [
        {name: each for name, each in last_state(run).items() if not name.startswith("adam.")}
        for run in (expected, found)
    ]
    print(f"largest difference: {largest_difference(*weights):.1e}")
    assert largest_difference(*weights) < 1e-6
    losses = [
        [
            each["d_latent/real" if "d_latent/real" in each else "d/real"]
            for each in records(run)
            if each["step"]
        ]
        for run in (expected, found)
    ]
    assert losses[1] == pytest.approx(losses[0], abs=1e-6)


@pytest.mark.parametrize(
    ("recipe", "launcher", "workers", "accumulate"),
    [
        *(
            (recipe, *way)
            for recipe in ("fast", "stargan2")
            for way in (("alone", 1, 4), ("nproc", 4, 1), ("torchrun", 2, 1), ("horovod", 3, 1))
        ),
        ("fast", "horovod-mpi", 2, 2),
        ("fast", "local_rank", 2, 1),
    ],
)
def test_workers_change_only_the_speed(alone, photos, recipe, launcher, workers, accumulate):
    words = tiny(photos, "run", *EXACT, "--recipe", recipe, "--accumulate", accumulate)
    out = run_process([*launch(launcher, workers), *words]).out
    assert out.count("Finished") == 1
    assert workers == 1 or f"of {workers} through {'horovod' if 'horovod' in launcher else 'gloo'}" in out
    assert_same_run(alone[recipe], "run")


@pytest.mark.parametrize(
    ("launcher", "workers", "words"),
    [
        ("alone", 1, ("--accumulate", 3)),
        ("nproc", 2, ("--direction", "red:blue")),
        ("torchrun", 2, ()),
        ("horovod", 3, ()),
    ],
)
def test_workers_change_only_the_speed_of_photo(cli, photos, backbone, launcher, workers, words):
    """With three workers, partners are parted."""
    exact = ["--precision", "fp64", "--lr", "1e-4", *words]
    cli(*tiny_photo(photos, "alone", backbone, *exact, "--accumulate", 1))
    run_process([*launch(launcher, workers), *tiny_photo(photos, "run", backbone, *SHEETS, *exact)])
    assert_same_run("alone", "run")


def test_a_worker_without_a_reference_keeps_in_step(cli, photos):
    """On odd steps, only the other worker's sample teaches the style encoder."""
    flags = [*EXACT, "--steps", 3, "--batch_size", 2, "--set", "loss.cycle=0"]
    cli(*tiny(photos, "alone", *flags))
    run_process([*launch("nproc", 2), *tiny(photos, "run", *flags)])
    assert_same_run("alone", "run")


def test_a_horovod_run_goes_on_under_torchrun(cli, drawn):
    """With every network that there is, and several groups."""
    flags = [*EXACT, "--steps", 4, "--eval_every", 4, "--TRAIN_MASK", "--MOD", "--SPLIT_STYLE", "--FAN"]
    cli(*tiny(drawn, "alone", *flags))
    run_process([*launch("horovod", 2), *tiny(drawn, "run", *flags, "--stop_at", 2, "--accumulate", 2)])
    run_process([*launch("torchrun", 3), *tiny(drawn, "run", *flags)])
    assert_same_run("alone", "run")


def run_together(commands, status=0):
    """Each is (words, environment), and stands for a machine."""
    (first, first_environment), (second, second_environment) = commands
    with background(second, env={**os.environ, **second_environment}) as other:
        result = run_process(first, status, env={**os.environ, **first_environment})
        assert other.wait(60) == status, Path("output.txt").read_text()
    return result


def machines(photos, *flags):
    """Two that share neither data, cache nor run folder."""
    joining = ["--nnodes", 2, "--master_addr", "127.0.0.1", "--master_port", free_port()]
    for node in (0, 1):
        if not Path(f"data{node}").exists():
            shutil.copytree(photos, f"data{node}")
        own = ["--node_rank", node, "--cache_dir", f"cache{node}"]
        yield [*MAIN, *tiny(f"data{node}", f"run{node}", *EXACT, *joining, *own, *flags)], {}


def test_two_machines_train_and_resume_without_a_shared_disk(alone, photos):
    run_together(machines(photos, "--stop_at", 5))
    run_together(machines(photos))
    assert not Path("run1").exists()
    assert_same_run(alone["fast"], "run0")


def test_machines_with_different_data_are_refused(photos):
    commands = list(machines(photos))
    shutil.copytree("data1/red", "data1/red/more")
    assert "disagree on the training files" in run_together(commands, status=2).err


def test_machines_with_different_precisions_are_refused(photos):
    first, (words, environment) = machines(photos)
    err = run_together([first, ([*words, "--precision", "bf16"], environment)], status=2).err
    assert "worker 1 on cpu in bf16" in err


def test_a_signal_ends_the_wait_for_other_machines(photos):
    (words, _), _ = machines(photos)
    port = int(words[words.index("--master_port") + 1])
    with background(words) as process:
        wait_until(lambda: listening(port))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130


def test_srun_starts_workers(alone, photos):
    with slurm() as environment:
        run_process(["srun", "-n", 2, *MAIN, *tiny(photos, "run", *EXACT, "--dist_log")], env=environment)
    assert_same_run(alone["fast"], "run")
    assert "worker 1 of 2" in Path("run/log-rank1.txt").read_text()


def test_the_horovod_flag_scales_once(photos):
    script = patched("from ganshift.runtime import distributed; distributed.PIECE_BYTES = 50_000")
    words = [
        *launch("horovod", 2, script),
        *tiny(photos, "run", *UNWATCHED, "--HOROVOD", "--batch_size", 3, "--lr", 0.001),
    ]
    assert "train.batch_size 3 → 6" in run_process([*words, "--stop_at", 2]).out
    run_process(words)
    train = yaml.safe_load(Path("run/config-lock.yaml").read_text())["train"]
    assert (train["batch_size"], train["lr"], train["f_lr"], train["scaling"]) == (6, 0.002, 2e-5, "fixed")


def test_more_workers_than_samples_is_one_clear_error(photos):
    err = run_process([*launch("nproc", 2), *tiny(photos, "run", "--batch_size", 1)], 2).err
    assert len(err.splitlines()) == 1
    assert "2 workers but only 1 samples" in err


def test_a_damaged_model_is_one_clear_error(photos):
    Path("bad.safetensors").write_text("junk")
    err = run_process(
        [*launch("nproc", 2), *tiny(photos, "run", "--pretrained_model", "bad.safetensors")], 2
    ).err
    assert len(err.splitlines()) == 1


def test_workers_decode_each_image_once_and_wait_for_a_slow_one(own_photos):
    script = patched(
        "from ganshift.datasets import cache\n"
        "import time\n"
        "read = cache.read_file\n"
        "def slowly(path):\n"
        "    print(path, file=open('decoded.txt', 'a')); time.sleep(0.1); return read(path)\n"
        "cache.read_file = slowly"
    )
    environment = {**os.environ, "HOROVOD_GLOO_TIMEOUT_SECONDS": "3"}
    run_process(
        [*launch("horovod", 2, script), *tiny(own_photos, "run", "-j", 1, "--eval_every", 0)], env=environment
    )
    assert len(Path("decoded.txt").read_text().splitlines()) == 36


@pytest.mark.parametrize(
    ("launcher", "number", "status"),
    [
        ("alone", signal.SIGINT, 130),
        ("alone", signal.SIGTERM, 143),
        ("nproc", signal.SIGTERM, 143),
        ("torchrun", signal.SIGINT, None),
        ("horovod", signal.SIGTERM, None),
    ],
)
def test_a_signal_saves_and_stops(photos, launcher, number, status):
    with training([*launch(launcher, 2), *tiny(photos, "run", *ENDLESS)]) as (process, family):
        process.send_signal(number)
        assert process.wait(60) == status or status is None
        wait_until(lambda: not alive(family))
    assert int(checkpoints("run")[-1].stem[5:]) == recorded("run")


@pytest.mark.parametrize("launcher", ["nproc", "torchrun", "horovod"])
def test_a_killed_worker_ends_them_all(photos, launcher):
    with training([*launch(launcher, 2), *tiny(photos, "run", *ENDLESS)]) as (process, family):
        (victim,) = [
            each
            for each in family
            if "1" in (each.environ().get("RANK"), each.environ().get("HOROVOD_RANK")) and not each.children()
        ]
        victim.kill()
        assert process.wait(60) != 0
        wait_until(lambda: not alive(family))


def test_a_killed_spawner_takes_its_workers_along(photos):
    with training([*launch("nproc", 2), *tiny(photos, "run", *ENDLESS)]) as (process, family):
        assert len(family) == 2
        process.kill()
        wait_until(lambda: not alive(family))


def at_step_3(statement):
    """A script in which worker 1 runs `statement` before step 3."""
    return patched(
        "from ganshift.training.learner import Learner\n"
        "take = Learner.step\n"
        "def step(self, batch, number):\n"
        f"    if (RANK, number) == (1, 3): {statement}\n"
        "    return take(self, batch, number)\n"
        "Learner.step = step"
    )


def by_hand(script, words):
    """Two workers with no launcher to end one when the other does."""
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    return [([*launch("alone", 1, script), *words], {**group, "RANK": rank}) for rank in "01"]


def test_a_worker_that_raises_ends_the_other(photos):
    workers = by_hand(at_step_3("1 / 0"), tiny(photos, "run", *UNWATCHED, "--save_every", 1))
    assert "Lost contact with another worker" in run_together(workers, status=1).err
    assert checkpoints("run")[-1].stem.endswith("2")


def test_replicas_that_drift_are_not_saved(photos):
    script = at_step_3("self.networks.generator.stem.weight.data += 1e-3")
    err = run_together(by_hand(script, tiny(photos, "run", *UNWATCHED, "--save_every", 2)), status=1).err
    assert "weights of worker 1 differ" in err
    assert len(checkpoints("run")) == 1


def test_one_workers_nan_is_status_3_for_all(photos):
    workers = by_hand(at_step_3("batch.source.fill_(float('nan'))"), tiny(photos, "run", *UNWATCHED))
    assert "diverged at step 3" in run_together(workers, status=3).err


def test_one_workers_lack_of_memory_changes_no_result(alone, photos):
    script = patched(
        "import torch\n"
        "from ganshift.models.stargan2.networks import ResidualGenerator as Generator\n"
        "encode = Generator.encode\n"
        "def tight(self, image, mask=None):\n"
        "    if RANK == 1 and len(image) > 1 and self.stem.weight.requires_grad:\n"
        "        raise torch.OutOfMemoryError\n"
        "    return encode(self, image)\n"
        "Generator.encode = tight"
    )
    run_together(by_hand(script, tiny(photos, "run", *EXACT)))
    assert_same_run(alone["fast"], "run")


@pytest.mark.parametrize("launcher", ["alone", "nproc"])
def test_a_closed_pipe_saves_and_stops(photos, launcher):
    command = [*launch(launcher, 2), *tiny(photos, "run", *ENDLESS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        wait_until(lambda: b"Step 2/" in process.stdout.readline(), pause=0)
        process.stdout.close()
        assert process.wait(60) == 141
    assert int(checkpoints("run")[-1].stem[5:]) == recorded("run")


def test_a_dropped_terminal_saves_and_stops(photos):
    outer, inner = os.openpty()
    command = ["setsid", "--ctty", "--wait", *MAIN, *tiny(photos, "run", *ENDLESS, "--log_every", 1)]
    with subprocess.Popen(command, stdin=inner, stdout=inner, stderr=inner) as process:
        wait_until(lambda: os.read(outer, 10**5) and recorded("run") >= 2, pause=0)
        os.close(inner)
        os.close(outer)
        assert process.wait(60) == 129
    assert int(checkpoints("run")[-1].stem[5:]) == recorded("run")


def test_under_nohup_a_hang_up_changes_nothing(photos):
    with training(["nohup", *launch("nproc", 2), *tiny(photos, "run", *ENDLESS)]) as (process, family):
        for each in (process, *family):
            each.send_signal(signal.SIGHUP)
        steps = recorded("run")
        wait_until(lambda: recorded("run") > steps + 5 or process.poll() is not None)
        assert process.poll() is None


@pytest.mark.parametrize(
    ("launcher", "rank", "moment"),
    [
        ("horovod-mpi", 1, "Learner.step"),
        ("by hand", 0, "saving.write_state"),
        ("by hand", 1, "saving.checksum"),
    ],
)
def test_a_frozen_worker_is_named_and_ends_the_run(cli, photos, launcher, rank, moment):
    script = patched(
        "import itertools, signal\n"
        "from ganshift.training.learner import Learner\n"
        "from ganshift.training import run as saving\n"
        f"real, calls = {moment}, itertools.count()\n"
        "rank = int(os.environ.get('OMPI_COMM_WORLD_RANK', RANK))\n"
        "def frozen(*given):\n"
        f"    if (rank, next(calls)) == ({rank}, 2): os.kill(os.getpid(), signal.SIGSTOP)\n"
        "    return real(*given)\n"
        f"{moment} = frozen"
    )
    words = tiny(photos, "run", *UNWATCHED, "--save_every", 1, "--set", "hardware.timeout=4")
    if launcher == "horovod-mpi":
        done = run_process([*launch(launcher, 2, script), *words], None)
    else:
        commands = by_hand(script, words)
        (frozen, environment), (other, its_own) = commands[rank], commands[1 - rank]
        with background(frozen, env=os.environ | environment):
            done = run_process(other, None, env=os.environ | its_own)
    assert done.status
    assert f"Worker {rank} has been silent for 4 s" in done.out + done.err
    assert "resumed at step 2" in cli(*words).out


def test_a_slow_leader_is_not_taken_for_frozen(photos):
    script = patched(
        "import time\n"
        "from ganshift.training import run as saving\n"
        "real = saving.write_state\n"
        "saving.write_state = lambda run: time.sleep(7) or real(run)"
    )
    run_together(
        by_hand(script, tiny(photos, "run", *UNWATCHED, "--steps", 1, "--set", "hardware.timeout=5"))
    )
    assert checkpoints("run")
