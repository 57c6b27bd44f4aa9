"""What goes wrong only on CUDA, as far as a CPU can tell. `benchmarks.gpu_check` does the rest."""

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from ganshift.misc.distributed import Alone
from ganshift.misc.hardware import Hardware
from ganshift.models.learner import Learner
from tests.support import portrait_loader


def test_no_gradient_passes_through_a_poolings_own_padding():
    paddings = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if operation.overloadpacket is torch.ops.aten.avg_pool2d_backward:
                paddings.update(args[4])
            return operation(*args, **(kwargs or {}))

    loader = portrait_loader("--FAN", "--parts", "editor,painter,segmenter")
    learner = Learner(loader.shape, loader.settings, Hardware(), Alone())
    with Watch():
        learner.step(loader.to_device(loader.read(1, range(loader.settings.train.batch_size)), 0), 1)
    assert paddings == {0}


def test_what_is_on_the_gpu_already_is_not_pinned():
    with FakeTensorMode():
        there = torch.empty(2, device="cuda")
        assert Hardware(there.device).upload(there) is there
