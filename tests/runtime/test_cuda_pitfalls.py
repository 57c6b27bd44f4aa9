"""What goes wrong only on CUDA, as far as a CPU can tell. `benchmarks.gpu_check` does the rest."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from ganshift.config import Settings
from ganshift.main import main
from ganshift.misc.errors import UserError
from ganshift.runtime import hardware
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from tests.pretend_gpu import DEVICE, PretendGpu
from tests.support import CHECKOUT, SHEETS, tiny
from tests.tiny_backbone import tiny_faces, tiny_photo

PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.paddings, self.repeating_products = set(), set(), []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.add(name := operation.overloadpacket.__name__)
        if name == "avg_pool2d_backward":
            self.paddings.update(args[4])
        if name in PRODUCTS and any(map(repeats_its_memory, args[-2:])):
            self.repeating_products.append([each.shape for each in args])
        return operation(*args, **(kwargs or {}))


def repeats_its_memory(tensor):
    return any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


@pytest.fixture(
    scope="module", params=["fast", "stargan2", "fast on masks", "domains", "attributes", "masks"]
)
def watched(request, tmp_path_factory, photos, drawn, backbone):
    """The operations of a run that takes each kind of its method's steps."""
    run, brief = tmp_path_factory.mktemp("watched") / "run", ("--eval_every", 0, "--steps", 2)
    uneven = "--batch_size", 3, "--accumulate", 2  # torch broadcasts one sample otherwise than several
    words = {
        "fast": tiny(photos, run, *brief),
        "stargan2": tiny(drawn, run, *brief, "--recipe", "stargan2", "--FAN", "--MOD", "--steps", 1),
        "fast on masks": tiny(drawn, run, *brief, "--TRAIN_MASK", "--steps", 1),
        "domains": tiny_photo(photos, run, backbone, "--steps", 1),
        "attributes": tiny_faces(
            run, backbone, "--FAN", "--steps", 3, "--set", "loss.lead_in=false", *uneven
        ),
        "masks": tiny_faces(run, backbone, *brief, "--TRAIN_MASK", "--steps", 3),
    }[request.param]
    with Watch() as watch:
        assert main([*words, *SHEETS]) == 0
    return watch


def test_no_gradient_passes_through_a_poolings_own_padding(watched):
    assert watched.paddings == {0}


def test_no_step_has_a_gradient_that_a_gpu_cannot_repeat(watched):
    assert not watched.names & {"grid_sampler_2d_backward", "_adaptive_avg_pool2d_backward"}


def test_no_matrix_product_gets_a_stride_of_zero(watched):
    """MPS would get it wrong."""
    assert watched.names & PRODUCTS
    assert not watched.repeating_products


def test_what_is_on_the_gpu_already_is_not_pinned():
    with FakeTensorMode():
        there = torch.empty(2, device="cuda")
        assert Hardware(there.device).upload(there) is there


def test_the_pretend_gpu_refuses_what_cuda_refuses():
    with PretendGpu():
        there, here = torch.ones(2).to(DEVICE) * 2, torch.ones(2)
        assert (there.cpu() + here).numpy().tolist() == [3, 3]
        with pytest.raises(RuntimeError, match="two devices"):
            there + here
        with pytest.raises(TypeError, match="on the CPU"):
            there.numpy()


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("fast", "--FAN --MOD"),
        ("fast", "--TRAIN_MASK"),
        ("fast", "--recipe stargan2 --attributes hat"),
        ("domains", ""),
        ("domains", "--set model.palettes=true train.patch_size=32"),
        ("attributes", "--steps 3 --eval_every 3 --batch_size 2 --attributes hat"),
        ("attributes", "--TRAIN_MASK --batch_size 2 --attributes hat"),
    ],
)
def test_no_mode_mixes_devices(cli, drawn, photos, backbone, tiny_dino, offline, task, flags, monkeypatch):
    monkeypatch.setattr(hardware, "_device", lambda *_: DEVICE)
    judged = "--set", f"eval.judge={tiny_dino}", "eval.sources=4", "eval.reals=8", "eval.styles=2"
    more = "--steps", 2, "--eval_every", 2, *flags.split(), *judged
    train = {
        "fast": tiny(drawn, "run", *more),
        "domains": tiny_photo(photos, "run", backbone, *more),
        "attributes": tiny_faces("run", backbone, *more),
    }[task]
    photo = min(drawn.with_name("images").iterdir())
    for words in (
        [*train, "--stop_at", 1],
        [*train, *SHEETS],
        ["--mode", "eval", "--run_dir", "run", *judged],
        ["--mode", "demo", "--run_dir", "run", "--rgb_demo", photo, "--ref_demo", photo, "--strength", 0.5],
    ):
        with PretendGpu() as gpu:
            cli(*words)
        assert gpu.operations_there


def test_a_stored_flow_mixes_no_devices(cli, monkeypatch):
    monkeypatch.setattr(hardware, "_device", lambda *_: DEVICE)
    run = CHECKOUT / "tests" / "stored" / "version-15"
    words = "--pretrained_model", run, "--rgb_demo", run / "input.png", "--seed", 0, "--out", "out"
    with PretendGpu() as gpu:
        cli("--mode", "demo", *words)
    assert gpu.operations_there


@pytest.mark.parametrize("mode", ["FIND", "GET"])
def test_cudnn_without_an_engine_is_out_of_memory(mode):
    assert hardware.is_out_of_memory(
        RuntimeError(f"{mode} was unable to find an engine to execute this computation")
    )


@pytest.fixture
def card(monkeypatch):
    """What torch says of a V100."""
    answers = {"is_available": True, "get_device_capability": (7, 0), "get_device_name": "Tesla V100"}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


def test_a_card_without_kernels_names_the_wheel(card, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(UserError, match=r"no kernels for the Tesla V100.*whl/cu126"):
        hardware.choose_hardware(
            Settings().replace({"hardware.gpu": "0"}), "GPU-0", ProcessGroup(), training=False
        )
    assert hardware.choose_hardware(Settings(), "GPU-0", ProcessGroup(), training=False).device.type == "cpu"


def test_a_card_that_is_full_from_the_start_gets_a_message(card, refused, photos, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(torch, "ones", fail)
    assert "other programs" in refused(*tiny(photos, "run"), "--GPU", "auto")


def test_gpu_workers_sum_once_before_they_fill_memory(card, monkeypatch):
    summed = []
    monkeypatch.setattr(hardware, "_lack_of_kernels", lambda: None)
    monkeypatch.setattr(
        ProcessGroup, "sum_in_place", lambda _, tensors: summed.append(tensors[0].device.type)
    )
    with FakeTensorMode():
        hardware.choose_hardware(Settings(), "GPU-0", ProcessGroup(), training=True)
    assert summed == ["cuda"]
