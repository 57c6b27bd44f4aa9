"""What the benchmarks share: settings as a user would get them, and a name for the machine."""

import platform
import re
from collections.abc import Sequence
from pathlib import Path

import torch

from ganshift.data_loader import Loader, get_loader
from ganshift.layers import gather_settings
from ganshift.misc.distributed import Alone
from ganshift.misc.hardware import Hardware
from ganshift.misc.options import parse
from ganshift.models.learner import Learner
from ganshift.training.plan import resolve


def loader_for(words: Sequence[str], hardware: Hardware) -> Loader:
    """As `--mode train` with these flags would make it."""
    asked = gather_settings(parse(["--mode", "train", *words]))
    return get_loader(resolve(asked, {}, 1, hardware.device.type != "cpu"), hardware)


def shoes_learner(hardware: Hardware) -> tuple[Loader, Learner]:
    loader = loader_for(["--set", "train.augment=0.5"], hardware)
    return loader, Learner(loader.shape, loader.settings, hardware, Alone())


def machine(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    facts = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", facts.read_text()) if facts.exists() else None
    name = model[1] if model else platform.machine()
    threads = torch.get_num_threads()
    return (
        f"{name} ({torch.backends.cpu.get_cpu_capability()}), {threads} thread(s), torch {torch.__version__}"
    )
