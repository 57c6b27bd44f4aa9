"""What goes wrong only on CUDA, as far as a CPU can tell. `benchmarks.gpu_check` does the rest."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from ganshift.learning.learner import Learner
from ganshift.runtime import hardware
from ganshift.runtime.distributed import ProcessGroup
from ganshift.runtime.hardware import Hardware
from tests.pretend_gpu import DEVICE, PretendGpu
from tests.support import portrait_loader, tiny


def test_no_gradient_passes_through_a_poolings_own_padding():
    paddings = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if operation.overloadpacket is torch.ops.aten.avg_pool2d_backward:
                paddings.update(args[4])
            return operation(*args, **(kwargs or {}))

    loader = portrait_loader("--FAN", "--parts", "editor,painter,segmenter")
    learner = Learner(loader.arch, loader.settings, Hardware(), ProcessGroup())
    with Watch():
        learner.step(loader.to_device(loader.read(1, range(loader.settings.train.batch_size)), 0), 1)
    assert paddings == {0}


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


@pytest.mark.parametrize("flags", ["--FAN --MOD", "--TRAIN_MASK"])
def test_no_mode_mixes_devices(cli, drawn, flags, monkeypatch):
    monkeypatch.setattr(hardware, "_device", lambda *_: DEVICE)
    train = tiny(drawn, "run", *flags.split(), "--steps", 2, "--eval_every", 2)
    photo = min(drawn.with_name("images").iterdir())
    for words in (
        [*train, "--stop_at", 1],
        train,
        ["--mode", "eval", "--run_dir", "run", "--set", "eval.sources=4", "eval.styles=2"],
        ["--mode", "demo", "--run_dir", "run", "--rgb_demo", photo, "--ref_demo", photo, "--strength", 0.5],
    ):
        with PretendGpu() as gpu:
            cli(*words)
        assert gpu.operations_there
