"""Training in half precision."""

import pytest
import torch

from ganshift.runtime.distributed import ProcessGroup
from tests.support import largest_difference, last_state, random_batch, records, small_learner, tiny


def learner_in(precision, scale=None, values=None):
    learner = small_learner(values, precision)
    if scale:
        learner.updater.scaler = torch.GradScaler("cpu", init_scale=scale)
    return learner, random_batch(learner.networks.arch, 1, dtype=torch.float32)


def r1_and_gradient(precision, scale=None):
    learner, batch = learner_in(precision, scale, {"train.recipe": "stargan2", "train.weight_decay": 0})
    discriminator, updater = learner.networks.discriminator, learner.updater
    with torch.no_grad():  # slopes as small as those of a large image, where fp16 underflows
        discriminator.heads.weight *= 1e-5
        discriminator.heads.weight.copy_(discriminator.heads.weight.half())

    def penalty(part):
        image = part.source.clone().requires_grad_()
        r1 = updater.input_gradient(discriminator(image, part.source_label), image).square().sum()
        return {"r1": (1e4, r1)}

    r1 = updater.update(["discriminator"], batch, penalty)["r1"]
    return float(r1), updater.optimisers["discriminator"].state[discriminator.stem.weight]["exp_avg"]


def test_r1_and_its_gradient_survive_fp16():
    exact = r1_and_gradient("fp32")
    scaled, unscaled = (r1_and_gradient("fp16", scale) for scale in (2.0**16, 1.0))

    def error(found):
        return float((found[1] - exact[1]).norm() / exact[1].norm())

    assert scaled[0] == pytest.approx(exact[0], rel=0.02)
    assert error(scaled) < 0.05 < error(unscaled)


def test_an_fp16_overflow_skips_the_update_and_lowers_the_scale():
    learner, batch = learner_in("fp16", 2.0**40)
    before = {name: each.clone() for name, each in learner.networks.state_dict().items()}
    losses = learner.step(batch, 1)
    assert largest_difference(before, learner.networks.state_dict()) == 0
    assert learner.updater.scaler.get_scale() == 2.0**38
    assert not learner.updater.has_diverged(losses)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_is_near_float32_and_resumes_exactly(cli, photos, precision):
    flags = ["--precision", precision, "--steps", 8]
    cli(*tiny(photos, "full", "--steps", 1, "--eval_every", 0))
    cli(*tiny(photos, "whole", *flags))
    cli(*tiny(photos, "broken", *flags, "--stop_at", 5))
    cli(*tiny(photos, "broken", *flags))
    full, half = (next(each for each in records(run) if each["step"] == 1) for run in ("full", "whole"))
    for loss in ("d/real", "d/fake", "g/cycle"):
        assert half[loss] == pytest.approx(full[loss], rel=0.05)
        assert half[loss] != full[loss]
    assert last_state("whole")["adam.generator.stem.weight.step"] > 0
    assert largest_difference(last_state("whole"), last_state("broken")) == 0


def test_a_resume_finds_the_precision_that_suits_the_runs_own_width(cli, photos, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: True)
    words = ["--eval_every", 0, "--stop_at", 1]
    assert "bf16" in cli(*tiny(photos, "run", *words, "--set", "model.base_width=32")).out
    assert "bf16" in cli("--mode", "train", "--dataset", photos, "--run_dir", "run", *words).out


def test_workers_whose_processors_choose_different_precisions_are_refused(cli, photos, backbone, monkeypatch):
    """Both start in fp32. Only a run with a backbone takes bfloat16, and the second worker lacks it."""
    gather = ProcessGroup.gather

    def beside_an_older_processor(group, value):
        return [*gather(group, value), *["cpu in fp32"] * str(value).startswith("cpu in ")]

    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    monkeypatch.setattr(ProcessGroup, "gather", beside_an_older_processor)
    words = "--recipe", "photo", "--backbone", backbone, "--image_size", 32, "--cpu", "--eval_every", 0
    message = cli("--mode", "train", "--dataset", photos, "--run_dir", "run", *words, status=2).err
    assert "cpu in bf16, and worker 1 on cpu in fp32" in message
