"""The model that a command means."""

from ganshift.config import Settings
from ganshift.datasets.dataset import domains_of
from ganshift.models.model_file import Model, load_model


def find_model(settings: Settings) -> Model:
    """The one that --pretrained_model names, or else the run's own. A data set can name nameless domains."""
    model = load_model(settings.train.pretrained_model or settings.run_dir)
    if model.nameless and (settings.data.root or settings.data.builtin):
        return model.with_domains(domains_of(settings))
    return model
