"""No run is lost: to a kill, a NaN, a lack of memory or space, or a damaged file."""

import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest
import torch

from ganshift.main import main
from ganshift.models.stargan2.method import StarGANv2
from ganshift.training.learner import Learner
from ganshift.training.reporter import Reporter
from tests.support import MAIN, checkpoints, largest_difference, last_state, records, run_process, tiny
from tests.workers import fork_server, launch, patched, recorded, training, wait_until


def train_and_die_in_a_save(words, fatal_save):
    """Writes half of the n-th tensor file, and is then killed."""
    write_bytes, saves = Path.write_bytes, iter(range(1, 10**6))

    def write(path, data):
        if next(saves) == fatal_save:
            write_bytes(path, data[: len(data) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        write_bytes(path, data)

    Path.write_bytes = write
    main(words)


def test_twenty_kills_change_no_bit(cli, photos):
    flags = ["--steps", 150, "--save_every", 3, "--log_every", 2, "--sample_every", 30]
    cli(*tiny(photos, "whole", *flags))
    # A server that has imported torch starts each attempt in a moment.
    processes = fork_server(__name__)
    chance = random.Random(0)
    for attempt in range(20):
        fatal_save = chance.randint(1, 4) if attempt % 3 == 0 else None
        words = tiny(photos, Path("broken").resolve(), *flags)
        process = processes.Process(target=train_and_die_in_a_save, args=(words, fatal_save))
        awaited = recorded("broken") + chance.randint(0, 3)
        process.start()
        if not fatal_save:
            wait_until(lambda count=awaited: recorded("broken") >= count, pause=0.002)
            time.sleep(chance.uniform(0, 0.03))
            process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert "resumed at step" in cli(*tiny(photos, "broken", *flags)).out

    assert checkpoints("whole")[-1].read_bytes() == checkpoints("broken")[-1].read_bytes()
    assert Path("whole/model.safetensors").read_bytes() == Path("broken/model.safetensors").read_bytes()
    whole, broken = (
        [(each["step"], each.get("g/adversarial")) for each in records(run)] for run in ("whole", "broken")
    )
    assert whole == broken
    assert not list(Path("broken").rglob("*.partial*"))


@pytest.mark.parametrize("poisoned", ["loss", "weight"])
def test_a_nan_never_reaches_a_checkpoint(cli, photos, monkeypatch, poisoned):
    take = Learner.step

    def step(self, batch, number):
        if (number, poisoned) == (4, "loss"):
            batch.source.fill_(torch.inf)
        losses = take(self, batch, number)
        if (number, poisoned) == (4, "weight"):
            self.networks.discriminator.stem.weight.data[0] = torch.nan
        return losses

    monkeypatch.setattr(Learner, "step", step)
    err = cli(*tiny(photos, "run", "--save_every", 2), status=3).err
    assert all(part in err for part in ("step 4", "step-000000002", "--lr"))
    assert len(checkpoints("run")) == 1
    assert all(each.isfinite().all() for each in last_state("run").values())


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_wild_learning_rate_is_status_3(cli, photos, precision):
    err = cli(*tiny(photos, "run", "--lr", 1e30, "--steps", 60, "--precision", precision), status=3).err
    assert "diverged" in err


def limit_memory(monkeypatch, samples):
    """Fails late in the generator's update, after the discriminator's has been made."""
    generator_terms = StarGANv2.generator_terms

    def tight(self, step, fake, **options):
        terms = generator_terms(self, step, fake, **options)
        if len(fake.batch) > samples:
            torch.empty(2**50)
        return terms

    monkeypatch.setattr(StarGANv2, "generator_terms", tight)


@pytest.mark.parametrize("recipe", ["fast", "stargan2"])
def test_out_of_memory_halves_the_micro_batch_for_good(cli, photos, monkeypatch, recipe):
    flags = ["--precision", "fp64", "--lr", 1e-4, "--recipe", recipe]
    cli(*tiny(photos, "roomy", *flags))
    limit_memory(monkeypatch, 2)
    assert cli(*tiny(photos, "tight", *flags, "--stop_at", 3)).err.count("Out of memory") == 2
    assert "Out of memory" not in cli(*tiny(photos, "tight", *flags)).err
    assert largest_difference(last_state("roomy"), last_state("tight")) < 1e-6


def test_out_of_memory_at_one_sample_is_status_2(refused, photos, monkeypatch):
    limit_memory(monkeypatch, 0)
    assert "one sample at a time" in refused(*tiny(photos, "run"))


def test_a_failing_sheet_costs_no_step(refused, photos, monkeypatch):
    draw = Reporter._sheet
    monkeypatch.setattr(
        Reporter, "_sheet", lambda self: torch.empty(2**50) if self._run.state.step else draw(self)
    )
    assert "Out of memory" in refused(*tiny(photos, "run", "--sample_every", 5))
    assert checkpoints("run")[-1].stem.endswith("5")


def test_a_full_disk_leaves_the_last_checkpoint_whole(cli, photos):
    cli(*tiny(photos, "run", "--stop_at", 2))
    (saved,) = checkpoints("run")
    before = saved.read_bytes()
    limit = len(before) // 2
    script = patched(f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, ({limit}, {limit}))")
    err = run_process([*launch("alone", 1, script), *tiny(photos, "run", "--stop_at", 4)], 2).err
    assert "Cannot write" in err
    assert "checkpoints" in err
    assert (list(saved.parent.iterdir()), saved.read_bytes()) == ([saved], before)
    assert "resumed at step 2" in cli(*tiny(photos, "run")).out


@pytest.mark.parametrize("damage", [lambda b: b[:-100], lambda b: b[:-2000] + bytes(1000) + b[-1000:]])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(cli, photos, damage):
    cli(*tiny(photos, "run", "--save_every", 2))
    newest = checkpoints("run")[-1]
    whole = newest.read_bytes()
    newest.write_bytes(damage(whole))
    result = cli(*tiny(photos, "run", "--save_every", 2))
    assert "damaged checkpoint" in result.err
    assert "resumed at step 4" in result.out
    assert newest.read_bytes() == whole
    assert [each["step"] for each in records("run") if each["step"]] == [1, 2, 3, 4, 5, 6]


def test_a_run_with_no_whole_checkpoint_is_not_overwritten(cli, refused, photos):
    cli(*tiny(photos, "run"))
    checkpoints("run")[0].write_bytes(b"")
    assert "no whole checkpoint" in refused(*tiny(photos, "run"))


def test_a_second_run_in_the_folder_is_refused(refused, photos):
    with training([*MAIN, *tiny(photos, "run", "--eval_every", 0, "--steps", 10**6)]):
        assert "Another run is training" in refused(*tiny(photos, "run"))
        assert "Another run is training" in refused(*tiny(photos, "run", "--restart"))
