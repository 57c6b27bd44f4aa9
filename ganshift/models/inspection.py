"""--show_modules and --show_dict: what is inside the networks."""

from torch import nn

from ganshift.config import InspectSettings
from ganshift.misc.console import columns, log


def show_networks(networks: nn.Module, wanted: InspectSettings) -> None:
    if wanted.modules:
        log.info(columns([("module", "weights", "kind"), *_modules(networks)], ">"))
    if wanted.tensors:
        log.info(columns([("tensor", "shape", "type, mean and spread"), *_tensors(networks)], ">"))


def count_weights(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())


def _modules(networks: nn.Module) -> list[tuple[str, str, str]]:
    return [
        (
            name,
            f"{count_weights(module):,}",
            f"{type(module).__name__}({module.extra_repr()})".removesuffix("()"),
        )
        for name, module in networks.named_modules()
        if name
    ]


def _tensors(networks: nn.Module) -> list[tuple[str, str, str]]:
    rows = []
    for name, tensor in networks.state_dict().items():
        numbers, kind = tensor.cpu().double(), str(tensor.dtype).removeprefix("torch.")
        facts = f"{kind} {numbers.mean():+.3g} ± {numbers.std(correction=0):.3g}"
        rows.append((name, "x".join(map(str, tensor.shape)) or "()", facts))
    return rows
