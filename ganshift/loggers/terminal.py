"""A few of the numbers, for a person who is watching."""

from ganshift.loggers.sink import Entry
from ganshift.misc.console import Progress, log

SCORES = {
    "accuracy": "target reached {:.0%}",
    "frechet": "Fréchet {:.4g}",
    "kid": "KID {:.3g}",
    "content_ratio": "content {:.2f}",
}


class Terminal:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def write(self, entry: Entry) -> None:
        values = entry.values
        if "seconds_per_step" in values:
            last = {name.partition("/")[2]: value for name, value in values.items()}
            critic = last["real"] + last["fake"]
            self._progress.note(f"D {critic:.2f} G {last['adversarial']:.2f} cycle {last['cycle']:.2f}")
        if "eval/classifier_accuracy" in values:
            scores = [
                form.format(values[key])
                for name, form in SCORES.items()
                if (key := f"eval_latent/{name}") in values
            ]
            real = values["eval/classifier_accuracy"]
            log.info(f"Step {entry.step}: {', '.join(scores)} (classifier on real images: {real:.0%})")

    def close(self) -> None:
        pass
