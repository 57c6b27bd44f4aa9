"""`--mode eval`: scores of a model, of several side by side, or of one folder against another."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ganshift.config import Settings
from ganshift.config_types import PARTS
from ganshift.datasets.dataset import Dataset, Images
from ganshift.datasets.opening import open_unlabelled
from ganshift.datasets.unpacking import with_custom_dataset
from ganshift.inference.mask_translator import MaskTranslator
from ganshift.inference.translator import Translator
from ganshift.media.images import Matcher
from ganshift.metrics import reports, scorer
from ganshift.metrics.classifier import FLATTERING, ClassifierScores, dataset_classifier, uses_own_features
from ganshift.metrics.diagnosis import diagnose_content, diagnose_gap, find_collapse
from ganshift.metrics.distances import FEWEST_FOR_KID, compare
from ganshift.metrics.features import Extractor, FeatureCache, ImageSet, classifier_extractor, named_extractor
from ganshift.metrics.mask_scores import mask_scores
from ganshift.metrics.scorer import KINDS, DemoScorer, Protocol, Scorer
from ganshift.metrics.table import Comparison, Content, Edit, Partners, Report, apply
from ganshift.misc.console import log, short_path
from ganshift.misc.errors import MOST_NAMED, UserError, listing
from ganshift.misc.files import cache_folder, safe_path
from ganshift.misc.sizes import Size, format_size
from ganshift.runtime.mode import Mode
from ganshift.settings.files import read_yaml
from ganshift.storage.model_file import Model
from ganshift.storage.pretrained import find_model
from ganshift.storage.results import claim_results, results_folder, run_of
from ganshift.training.run_split import dataset_of

USUAL_SIZE = 256, 256  # that of published figures
SOURCES, SOURCES_OF_ATTRIBUTES = 1000, 100  # attributes have many edits to score
PARTNER_SCORES = ("psnr", "ssim", "feature_distance")


class Eval(Mode):
    def run(self) -> int:
        wanted = self.settings.eval
        if wanted.real and wanted.fake:
            self._score_folders(wanted.real, wanted.fake, wanted.source)
        elif wanted.real or wanted.fake or wanted.source:
            raise UserError("To compare two folders, give both --real and --fake.")
        elif wanted.rivals:
            self._compare()
        else:
            self._score_model()
        return 0

    @property
    def _asked_size(self) -> Size | None:
        """Only a flag counts: the size in a lock or in a data set's YAML file is that of training."""
        typed = self.settings.sources.get("data.image_size", "").startswith("--")
        return self.settings.data.image_size if typed else None

    def _compare(self) -> None:
        first, out = self.settings.train.pretrained_model or self.settings.run_dir, self.settings.output.dir
        each = {
            short_path(path): self.settings.replace({"train.pretrained_model": path})
            for path in (first, *self.settings.eval.rivals)
        }

        def look_up(settings: Settings) -> tuple[Path, Report]:
            model = find_model(settings)
            return results_folder(settings.output, model, "eval"), _training(model)

        # All are found first, so that a mistyped path costs no scoring.
        looked_up = self.group.from_rank_zero(lambda: list(map(look_up, each.values())))
        folders, trainings = zip(*looked_up, strict=True)
        if out:
            self._claim(out, {"models": "several"})
        found = {}
        for number, ((name, settings), folder) in enumerate(zip(each.items(), folders, strict=True), 1):
            own = folder / str(number) if out or folders.count(folder) > 1 else folder
            log.info(f"\nScoring {name}")
            found[name] = replace(self, settings=settings.replace({"output.dir": own}))._score_model()
        rows = reports.summary(found, _seed_groups(dict(zip(each, trainings, strict=True))))
        if out:
            self.group.from_rank_zero(lambda: reports.write_csv(out, rows))
        log.info("")
        reports.print_side_by_side(rows)
        if len({(report["data"], *reports.flat_rows(report)) for report in found.values()}) > 1:
            log.warning("These models were scored on different data or directions, so they do not compare.")

    def _score_model(self) -> Report:
        model = self.group.from_rank_zero(lambda: find_model(self.settings))
        settings, dataset = dataset_of(model, self.settings.without(["data.image_size"]))
        arch, wanted, seed = model.arch, settings.eval, settings.train.seed
        sources = wanted.sources or (SOURCES_OF_ATTRIBUTES if dataset.groups.are_attributes else SOURCES)
        protocol = Protocol(sources, wanted.reals, wanted.styles, seed).within(wanted, arch.image_size)
        seen = dataset.of_masks() if arch.through_masks else dataset
        classifier = self._classifier_scores(model, settings, seen, protocol) if arch.has_editor else None

        folder = self.group.from_rank_zero(lambda: results_folder(settings.output, model, "eval"))
        features = classifier.extractor.weights if classifier else None
        self._claim(
            folder, {"model": model.identity, "seed": seed, "features": features, "data": dataset.root.name}
        )
        step = model.stored.header["step"]
        report: Report = {"model": model.identity, "step": step, "data": settings.data.name, "warnings": []}
        if classifier:
            translator = Translator(model.networks, self.hardware)
            report |= self.group.from_rank_zero(
                lambda: self._score_typical(translator, seen, settings, protocol, classifier.extractor)
            )
            self._add_classifier_scores(report, classifier, translator, settings)
        if classifier and arch.through_masks and arch.model.parts == PARTS:
            log.info("Above: the edited masks. Below: the same edits from photo to photo.\n")
            of_photos = self._classifier_scores(None, settings, dataset, protocol)
            report["classifier"]["photos"] = of_photos.report(MaskTranslator(model.networks, self.hardware))
            reports.print_classifier(report["classifier"]["photos"], list(settings.custom.metrics))
        if masks := mask_scores(model.networks, dataset, protocol.sources, self.hardware, self.group):
            report["masks"] = masks
            log.info(", ".join(f"{name} {value:.3f}" for name, value in masks.items()))
        which = {"model": short_path(settings.train.pretrained_model or settings.run_dir), "step": step}
        rows = [{**which, "direction": way, **row} for way, row in reports.flat_rows(report).items()]
        self._finish(folder, report, rows)
        return report

    def _score_typical(
        self,
        translator: Translator,
        dataset: Dataset,
        settings: Settings,
        protocol: Protocol,
        extractor: Extractor,
    ) -> Report:
        """The scores that lead, of the pictures that a user gets. Only rank 0 loads their networks."""
        arch, obstacle = translator.arch, scorer.why_not_pretrained(dataset, translator.arch, settings)
        metrics, weights, warnings = scorer.pretrained_metrics(
            settings, self.hardware, arch.groups, fid=not obstacle, gap=not obstacle
        )
        warnings += find_collapse(translator, dataset, protocol)
        report: Report = {"warnings": warnings}
        if not metrics and uses_own_features(settings):
            report["caveat"] = f"{FLATTERING} {obstacle or ''}".strip()
        if dataset.paired:
            bands = [
                arch.format_of({0: each}).bands if arch.formats else min(3, arch.channels) for each in (0, 1)
            ]
            metrics.append(Partners(extractor, bands))
        size = self._demo_size(dataset, translator) if metrics else None
        if self._asked_size not in (None, size or arch.image_size):
            warnings.append(f"This data is scored at the model's own size, {format_size(arch.image_size)}.")
        if not metrics:
            return report

        protocol = protocol.within(settings.eval, arch.image_size, FEWEST_FOR_KID)
        given = dataset, [*metrics, Content()], protocol, FeatureCache(cache_folder(settings.run.cache_dir))
        chosen = DemoScorer(*given, size=size) if size else Scorer(*given)
        scored = chosen.score(translator)
        mean, pairs = scored["mean"], scored["pairs"]
        report |= {"image_size": size or arch.image_size, "weights": weights, "scores": mean, "pairs": pairs}
        report |= {"groups": scored["groups"]} if "groups" in scored else {}
        if dataset.paired:
            report["partners"] = {way: {key: pairs[way][key] for key in PARTNER_SCORES} for way in pairs}
        warnings += [*chosen.notes, *diagnose_gap(pairs)]
        reports.print_leading(report, pairs)
        return report

    def _demo_size(self, dataset: Dataset, translator: Translator) -> Size | None:
        """None for pages, strips, masks and high bit depths, and by default for tiny images."""
        if translator.arch.through_masks or not scorer.has_whole_files(dataset):
            return None
        is_tiny = min(translator.arch.image_size) < scorer.SMALLEST_SIDE
        return self._asked_size or (None if is_tiny else USUAL_SIZE)

    def _classifier_scores(
        self, model: Model | None, settings: Settings, dataset: Dataset, protocol: Protocol
    ) -> ClassifierScores:
        of_masks = bool(dataset.train.colouring)
        classifier = (model and model.classifier) or self.group.from_rank_zero(
            lambda: dataset_classifier(settings, of_masks=of_masks, earlier=dataset.earlier)
        )
        return ClassifierScores(classifier, dataset, settings, protocol, self.hardware.device, self.group)

    def _add_classifier_scores(
        self, report: Report, classifier: ClassifierScores, translator: Translator, settings: Settings
    ) -> None:
        """They are printed only if there are no better ones, or if a setting asks for some of them."""
        report["classifier"] = own = classifier.report(translator)
        asked = settings.eval.lpips or settings.custom.metrics or not uses_own_features(settings)
        if asked or not report.get("weights"):
            reports.print_classifier(own, list(settings.custom.metrics))
            report["warnings"] += classifier.scorer.notes
        if "dino" not in report.get("weights", ()):
            report["warnings"] += [
                f"With {kind} styles: {text}"
                for kind in KINDS
                for text in diagnose_content(own[kind]["mean"])
            ]
        if "caveat" in report:
            log.info(report["caveat"])

    def _score_folders(self, real: Path, fake: Path, source: Path | None) -> None:
        for path in filter(None, (real, fake, source)):
            if not path.is_dir():
                raise UserError(f"There is no folder {path} to score. Check the path.")
        settings = with_custom_dataset(self.settings)
        folder = results_folder(settings.output, None, "eval")
        self._claim(folder, {"real": str(real), "fake": str(fake), "features": settings.eval.features})
        other = self._folder_distances(real, fake, settings)
        report: Report = {"real": real.name, "fake": fake.name}
        report |= self.group.from_rank_zero(lambda: self._folder_scores(real, fake, source, settings))
        if other:
            notes = other.pop("warnings")
            report["classifier"] = other
            if not uses_own_features(settings) or "scores" not in report:
                reports.print_distances(fake.name, other)
                report["warnings"] += notes
        elif "scores" not in report:
            raise UserError(f"{' '.join(report['warnings'])} To score in other features, pass --features.")
        row = {"real": real.name, "fake": fake.name, **reports.flat_rows(report)["mean"]}
        self._finish(folder, report, [row])

    def _folder_scores(self, real: Path, fake: Path, source: Path | None, settings: Settings) -> Report:
        if settings.eval.judge.lower() == "none":
            return {"warnings": ["There is no FID, since eval.judge is none."]}
        size = self._asked_size or USUAL_SIZE
        reals, fakes = (_by_name(each, size, settings) for each in (real, fake))
        sources, fakes = (
            _matched(open_unlabelled(source, size, settings), fakes) if source else (fakes, fakes)
        )
        metrics, weights, warnings = scorer.pretrained_metrics(
            settings, self.hardware, fid=True, gap=bool(source)
        )
        if not metrics:
            return {"warnings": warnings}

        def outputs(indices: np.ndarray, _: Tensor) -> list[Tensor]:
            return [fakes.pixels(indices)]

        cache, target = FeatureCache(cache_folder(settings.run.cache_dir)), _whole(reals)
        against = Comparison(Edit(0, 0, 1), _whole(sources), outputs, target, target, cache, warnings.append)
        (scores,) = apply(metrics, [against], scorer.MOST_AT_ONCE)
        report = {"image_size": size, "weights": weights, "scores": scores, "warnings": warnings}
        reports.print_leading(report, {fake.name: scores})
        return report | {"samples": scores.pop("samples")}

    def _folder_distances(self, real: Path, fake: Path, settings: Settings) -> Report | None:
        """In the features that --features, a model or a data set names. A model gives its size too."""
        named = settings.train.pretrained_model or settings.run.dir
        model = self.group.from_rank_zero(lambda: find_model(settings)) if named else None
        size = self._asked_size or (model.arch.image_size if model else USUAL_SIZE)
        settings = model.data_settings(settings.without(["data.image_size"])) if model else settings
        if not uses_own_features(settings):
            extractor = named_extractor(settings.eval.features, self.hardware.device)
        elif model and model.classifier:
            extractor = classifier_extractor(model.classifier)
        elif settings.data.root or settings.data.builtin:
            extractor = classifier_extractor(self.group.from_rank_zero(lambda: dataset_classifier(settings)))
        else:
            return None
        cache, notes = FeatureCache(cache_folder(settings.run.cache_dir), self.group), list[str]()
        reals, fakes = (
            cache.features(extractor, _whole(_by_name(each, size, settings))) for each in (real, fake)
        )
        return {
            "features": extractor.described(),
            "image_size": size,
            "samples": {"generated": len(fakes), "real": len(reals)},
            "scores": compare(reals, fakes, 1, notes.append),
            "warnings": notes,
        }

    def _claim(self, folder: Path, origin: dict[str, Any]) -> None:
        origin |= {"size": self._asked_size} if self._asked_size else {}
        names, overwrite = [reports.JSON, reports.CSV], self.settings.output.overwrite
        self.group.from_rank_zero(lambda: claim_results(folder, "eval", origin, names, overwrite))

    def _finish(self, folder: Path, report: Report, rows: list[Report]) -> None:
        report["warnings"] = list(dict.fromkeys(report["warnings"]))
        for warning in report["warnings"]:
            log.warning(warning)
        self.group.from_rank_zero(lambda: reports.write_json(folder, report))
        self.group.from_rank_zero(lambda: reports.write_csv(folder, rows))
        log.info(f"Wrote {short_path(folder / reports.JSON)} and {reports.CSV}")


def _training(model: Model) -> Report:
    """Its run's lock, if it has one, and how far it had come."""
    run = run_of(model.path)
    moment = "best" if run and model.path == run.best else model.stored.header["step"]
    return {**read_yaml(run.lock), "moment": moment} if run else {}


def _seed_groups(trainings: dict[str, Report]) -> list[list[str]]:
    """The names of runs that differ only in their seed."""
    groups: dict[str, dict[int, str]] = {}
    for name, training in trainings.items():
        seed = training.get("train", {}).pop("seed", 0)
        groups.setdefault(repr(training), {}).setdefault(seed, name)
    return [list(by_seed.values()) for by_seed in groups.values() if len(by_seed) > 1]


def _by_name(folder: Path, size: Size, settings: Settings) -> Images:
    images = open_unlabelled(folder, size, settings)
    return images.only(np.argsort(images.paths[: settings.eval.reals]))


def _whole(images: Images) -> ImageSet:
    return ImageSet.of(images, np.arange(len(images)))


def _matched(sources: Images, fakes: Images) -> tuple[Images, Images]:
    """Each output and the one source that has its stem."""
    as_given = Matcher(sources.paths)
    as_written = Matcher(list(map(safe_path, sources.paths)))  # by `demo`
    found = [as_given.find(path) or as_written.find(path) for path in fakes.paths]
    matched = [index for index, own in enumerate(found) if len(own) == 1]
    strays = [path for path, own in zip(fakes.paths, found, strict=True) if len(own) != 1]
    if not matched:
        raise UserError(
            f"No image in --fake, such as {strays[0]}, has the name of one in --source. Rename them."
        )
    if strays:
        log.warning(
            f"Left out {len(strays)} image(s) with no source of their name: {listing(strays, MOST_NAMED)}."
        )
    return sources.only(np.array([found[index][0] for index in matched])), fakes.only(np.array(matched))
