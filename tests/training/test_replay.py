"""Steps replayed as graphs, on a stand-in that freezes what CUDA's freeze."""

import pytest
import torch

from ganshift.models.photo.domains.method import PhotoOnDomains
from ganshift.training import replay
from ganshift.training.reporter import Reporter
from tests.pretend_gpu import cudas_autocast
from tests.pretend_graphs import PretendGraphs
from tests.support import largest_difference, last_state, records, run_process, tiny
from tests.tiny_backbone import tiny_faces, tiny_photo
from tests.workers import launch, patched

EAGER = "--set", "hardware.graphs=false"


@pytest.fixture
def graphs(monkeypatch):
    pretend = PretendGraphs()
    monkeypatch.setattr(replay, "graphs_on", lambda _: pretend)
    # Some shortcuts read a tensor, and are taken only on a CPU.
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    return pretend


def never_replayed(cli, monkeypatch, words):
    """With the same tensors for its scheduled scalars, so that it rounds alike."""
    with monkeypatch.context() as patch:
        patch.setattr(replay.Replayer, "run", lambda self, step, batch, kind: step(self._held(batch)))
        cli(*words)


@pytest.mark.parametrize(
    ("task", "flags", "kinds", "updates"),
    [
        ("photo", "--steps 5 --image_size 96 --accumulate 2 --set train.schedule=cosine", 1, 2),
        ("photo", "--direction red:blue --set train.clip_norm=1", 2, 2),
        ("faces", "--steps 6 --batch_size 2", 2, 2),
        ("faces", "--steps 6 --batch_size 2 --TRAIN_MASK --FAN", 2, 5),
        ("fast", "--steps 9 --eval_every 0 --set loss.r1_every=4 train.augment=0.5", 3, 2),
        ("fast", "--steps 3 --eval_every 0 --recipe stargan2", 1, 4),
    ],
)
def test_replayed_steps_give_the_bits_of_eager_ones(
    cli, photos, backbone, graphs, monkeypatch, task, flags, kinds, updates
):
    def words(run):
        if task == "faces":
            return tiny_faces(run, backbone, *flags.split())
        return (
            tiny_photo(photos, run, backbone, *flags.split())
            if task == "photo"
            else tiny(photos, run, *flags.split())
        )

    if task == "faces":  # their sheets take as long as the steps
        monkeypatch.setattr(Reporter, "_sheet", lambda *_: None)
    never_replayed(cli, monkeypatch, words("eager"))
    assert "CUDA graphs" not in "".join(cli(*words("run"))[1:])
    assert graphs.captured == kinds * (updates + 1)
    assert graphs.replayed == (records("run")[-1]["step"] - kinds) * (updates + 1)
    assert largest_difference(last_state("eager"), last_state("run")) == 0
    losses = [{key: v for key, v in records(run)[-1].items() if "/" in key} for run in ("eager", "run")]
    assert losses[0] == losses[1]


def test_scheduled_scalars_on_the_device_change_only_the_rounding(cli, photos, backbone, graphs):
    for run, words in (("eager", EAGER), ("run", ())):
        cli(*tiny_photo(photos, run, backbone, "--lr", 1e-5, "--set", "train.schedule=cosine", *words))
    assert records("run")[-2]["g/cycle"] == pytest.approx(records("eager")[-2]["g/cycle"], rel=1e-4)


def test_a_resume_gives_the_same_bits(cli, photos, backbone, graphs):
    cli(*tiny_photo(photos, "whole", backbone, "--steps", 6))
    for words in (("--stop_at", 3), ()):
        cli(*tiny_photo(photos, "run", backbone, "--steps", 6, *words))
    assert largest_difference(last_state("whole"), last_state("run")) == 0


def reading(step, image):
    return image.mean() * float(image.detach().mean())


def frozen(step, image):
    return image.square().mean() * 100 * (step.number < 3)


def add_term(monkeypatch, term):
    usual = PhotoOnDomains.generator_terms

    def with_term(method, step, fake):
        return usual(method, step, fake) | {"odd": (1, term(step, fake.image))}

    monkeypatch.setattr(PhotoOnDomains, "generator_terms", with_term)


def test_a_step_that_replays_wrongly_stays_eager(cli, photos, backbone, graphs, monkeypatch):
    add_term(monkeypatch, frozen)
    never_replayed(cli, monkeypatch, tiny_photo(photos, "eager", backbone))
    assert "".join(cli(*tiny_photo(photos, "run", backbone))[1:]).count("differed from the eager") == 1
    assert largest_difference(last_state("eager"), last_state("run")) == 0


def test_a_failed_capture_ends_with_the_flag(cli, refused, photos, backbone, graphs, monkeypatch):
    add_term(monkeypatch, reading)
    assert " ".join(EAGER) in refused(*tiny_photo(photos, "run", backbone))
    cli(*tiny_photo(photos, "run", backbone, *EAGER))
    assert records("run")[-1]["step"] == 4


@pytest.mark.parametrize("task", ["domains", "attributes", "masks", "fast"])
def test_under_cudas_autocast_steps_replay_and_activations_stay_in_bfloat16(
    cli, photos, drawn, backbone, graphs, monkeypatch, task
):
    words = {
        "domains": tiny_photo(photos, "run", backbone, "--steps", 3),
        "attributes": tiny_faces("run", backbone, "--steps", 3, "--batch_size", 2),
        "masks": tiny_faces("run", backbone, "--steps", 2, "--batch_size", 2, "--TRAIN_MASK"),
        "fast": tiny(drawn, "run", "--steps", 4, "--eval_every", 0, "--TRAIN_MASK"),
    }[task]
    monkeypatch.setattr(Reporter, "_sheet", lambda *_: None)
    with cudas_autocast() as widened:
        assert "CUDA graphs" not in "".join(cli(*words, "--precision", "bf16")[1:])
    assert graphs.replayed
    assert not [each for each in widened if "norm" in each and "vector" not in each]
    assert not [each for each in widened if "upsample" in each]


def test_the_stand_in_widens_what_cuda_widens():
    half = torch.ones(1, 2, 4, 4, dtype=torch.bfloat16)
    with cudas_autocast() as widened, torch.autocast("cpu"):
        assert torch.nn.functional.layer_norm(half, (4,)).dtype == torch.float32
        assert torch.nn.functional.interpolate(half, scale_factor=2).dtype == torch.float32
    assert widened == {"layer_norm", "upsample_nearest2d"}
    with torch.autocast("cpu"):
        assert torch.nn.functional.layer_norm(half, (4,)).dtype == torch.bfloat16


def test_the_log_says_why_there_are_no_graphs(cli, photos, graphs):
    assert (
        "not used in fp64"
        in cli(*tiny(photos, "run", "--steps", 2, "--eval_every", 0, "--precision", "fp64")).out
    )
    assert not graphs.captured


def test_two_workers_sum_their_gradients_between_graphs(cli, photos, backbone):
    code = "from ganshift.training import replay; from tests.pretend_graphs import PretendGraphs\n"
    code += "replay.graphs_on = lambda _: PretendGraphs()"
    cli(*tiny_photo(photos, "alone", backbone, "--lr", 1e-5))
    done = run_process(
        [*launch("torchrun", 2, patched(code)), *tiny_photo(photos, "run", backbone, "--lr", 1e-5)]
    )
    assert "CUDA graphs" not in done.out + done.err
    assert records("run")[-1]["d/real"] == pytest.approx(records("alone")[-1]["d/real"], rel=1e-3)
