"""A few of the numbers, for a person who is watching."""

from ganshift.loggers.sink import Entry
from ganshift.misc.console import Progress, log

LOSSES = ("D", "G", "cycle", "content", "painting", "segmentation")
SCORES = {
    "accuracy": "accuracy {:.0%}",
    "others_kept": "others kept {:.0%}",
    "frechet": "Fréchet ({features}) {:.4g}",
    "kid": "KID {:.3g}",
    "content_ratio": "content ratio {:.2f}",
}


class Terminal:
    def __init__(self, progress: Progress, features: str) -> None:
        self._progress, self._features = progress, features

    def write(self, entry: Entry) -> None:
        values = entry.values
        if "seconds_per_step" in values:
            last = {name.partition("/")[2]: value for name, value in values.items()}
            if "real" in last:  # a step that repairs has no adversarial loss of that name
                last |= {
                    "D": last["real"] + last["fake"],
                    "G": last.get("adversarial", last.get("repair_realism", 0)),
                }
            self._progress.note(" ".join(f"{name} {last[name]:.2f}" for name in LOSSES if name in last))
        if "eval/gap_closed" in values:
            closed, lost = values["eval/gap_closed"], values["eval/structure_lost"]
            log.info(f"Step {entry.step}: gap closed {closed:.0%}, structure lost {lost:.2f}")
        elif "eval/classifier_accuracy" in values:
            scores = [
                form.format(values[key], features=self._features)
                for name, form in SCORES.items()
                if (key := f"eval_latent/{name}") in values
            ]
            if "eval/double_accuracy" in values:
                scores.insert(1, f"two edits at once {values['eval/double_accuracy']:.0%}")
            real = values["eval/classifier_accuracy"]
            caveat = f"by the run's classifier, which gets {real:.0%} of real images right"
            log.info(f"Step {entry.step}: {', '.join(scores)} ({caveat})")
        if overlaps := [f"{key[5:-5]} {value:.2f}" for key, value in values.items() if key.endswith("_miou")]:
            log.info(f"Step {entry.step}: mIoU of the {', '.join(overlaps)}")

    def close(self) -> None:
        pass
