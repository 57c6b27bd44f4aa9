"""What an update minimises: the weighted sum of its terms that are due, and of the user's own."""

import torch

from ganshift.config import Settings
from ganshift.learning.custom_functions import custom_functions
from ganshift.learning.passes import AttributeGeneratorPass, GeneratorPass, Pass, PhotoGeneratorPass
from ganshift.learning.terms import TERMS, names_in_use
from ganshift.learning.updater import Outcome
from ganshift.runtime.hardware import Hardware


class Objective:
    def __init__(self, settings: Settings, hardware: Hardware, *, photo: bool) -> None:
        self._settings = settings
        taken = names_in_use(settings, photo=photo)
        self._custom = custom_functions(settings.custom.losses, taken, hardware.device, hardware.dtype)

    def __call__(self, p: Pass) -> Outcome:
        settings, step, losses, weights = self._settings, p.context.step, {}, {}
        for term in TERMS[type(p)]:
            if term.is_due(settings, step) and (loss := term.function(p)) is not None:
                ramp = p.context.dials[term.ramp] if term.ramp else 1
                losses[term.name] = loss
                weights[term.name] = term.weight_in(settings) * (ramp * term.period(settings))
        if isinstance(p, GeneratorPass | PhotoGeneratorPass | AttributeGeneratorPass):
            offered = {
                "reference": p.batch.references[:, 0],
                "style": p.fake.style,
                "source_label": p.batch.source_label,
                "target_label": p.batch.target_label,
                "step": step,
            }
            for name, custom in self._custom.items():
                losses[name] = custom.per_sample(p.fake.image, p.source, **offered).mean()
                weights[name] = custom.weight
        return torch.stack([weights[name] * loss for name, loss in losses.items()]).sum(), losses
