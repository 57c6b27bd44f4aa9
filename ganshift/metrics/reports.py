"""Scores as they are read: tables for the terminal, scores.json and scores.csv."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import stdev
from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from ganshift.metrics.scorer import KINDS
from ganshift.metrics.table import Report, mean_scores
from ganshift.misc.console import log, printable, terminal
from ganshift.misc.files import write_text
from ganshift.misc.sizes import format_size

SCORES_VERSION = 2
JSON, CSV = "scores.json", "scores.csv"
MOST_ROWS, MOST_KEPT = 30, 3
FORMATS = {"fid": ".1f", "kid_x100": ".2f", "gap_closed": ".0%", "structure_lost": ".2f"}
FORMATS |= dict.fromkeys(("success", "real_accuracy", "others_kept"), ".0%")
# The headings of several tables, so that each fits 80 columns.
LEADING = (
    {"success": "succeeds ↑", "real_accuracy": "real images pass", "others_kept": "others kept ↑"},
    {
        "fid": "FID ↓",
        "kid_x100": "KID × 100 ↓",
        "gap_closed": "gap closed ↑",
        "structure_lost": "structure lost ↓",
    },
    {"psnr": "PSNR ↑", "ssim": "SSIM ↑", "partner_distance": "distance to partner ↓"},
)
BY_CLASSIFIER = (
    {"frechet": "Fréchet ↓", "kid": "kernel ↓", "kid_error": "±"}
    | {"precision": "prec.", "recall": "recall", "density": "dens.", "coverage": "cover."},
    {"accuracy": "accuracy", "f1": "F1", "average_precision": "AP"}
    | {"diversity": "diversity", "lpips": "LPIPS", "content_ratio": "content ratio"},
)
FALLBACK = (
    {
        "classifier_latent_kid": "classifier's kernel distance ↓",
        "classifier_latent_accuracy": "its accuracy ↑",
    },
    {"segmenter_miou": "segmenter's mIoU ↑", "painter_l1": "distance of generated photos ↓"},
)
NETWORKS = {"inception": ("FID and KID", ""), "dino": ("The gap closed and structure lost", "gap_")}


def print_leading(report: Report, pairs: Mapping[str, Report]) -> None:
    """With all that a reader needs to know of whether they compare with other figures."""
    _print_tables("", {**pairs, "mean": report["scores"]} if len(pairs) > 1 else pairs, LEADING)
    for network, described in report["weights"].items():
        scores, prefix = NETWORKS[network]
        log.info(
            f"{scores} are in the features of {described['name']} (SHA-256 {described['weights']}), "
            f"from pictures of {format_size(report['image_size'])}:"
        )
        for name, pair in list(pairs.items())[:MOST_ROWS]:
            generated, real = (pair["samples"][prefix + each] for each in ("generated", "real"))
            log.info(f"  {name}: {generated} outputs against {real} real images")


def print_classifier(report: Report, custom: Sequence[str]) -> None:
    for kind in KINDS:
        rows = {**report[kind]["pairs"], "mean": report[kind]["mean"]}
        _print_tables(kind, rows, (*BY_CLASSIFIER, {name: name for name in custom}))
        if groups := report[kind].get("groups"):
            _print_groups(kind, groups)
    if "double_accuracy" in report:
        log.info(f"Two edits at once both succeed on {report['double_accuracy']:.1%}.")
    log.info(f"The classifier itself gets {report['classifier_accuracy']:.1%} of real held-out images right.")
    log.info(f"The distances are in these features: {report['features']['name']}.")


def print_distances(name: str, report: Report) -> None:
    _print_tables("", {name: report["scores"]}, BY_CLASSIFIER)
    log.info(f"The distances are in these features: {report['features']['name']}.")


def print_side_by_side(rows: Sequence[Report]) -> None:
    """Of a `summary`. The classifier's scores stand in only where a model has no better ones."""
    named = {f"{row['model']}, step {row['step']}" if "step" in row else row["model"]: row for row in rows}
    all_lead = all("gap_closed" in row or "fid" in row for row in rows)
    _print_tables("model", named, LEADING if all_lead else LEADING + FALLBACK, most_rows=len(rows))


def _print_tables(
    title: str, rows: Mapping[str, Report], tables: Sequence[Mapping[str, str]], most_rows: int = MOST_ROWS
) -> None:
    """Of too many rows, only the last shows, which is the mean."""
    shown = list(rows.items())[-1:] if len(rows) > most_rows else list(rows.items())
    for headings in tables:
        if names := [name for name in headings if any(name in scores for _, scores in shown)]:
            columns = [
                Column(printable(headings[name]), justify="right", no_wrap=True, min_width=7)
                for name in names
            ]
            table = Table(
                Column(title, overflow="fold"), *columns, box=box.SIMPLE_HEAD, padding=0, show_edge=False
            )
            for label, scores in shown:
                table.add_row(Text(printable(label)), *(printable(_cell(scores, name)) for name in names))
            terminal.print(table, "")


def _cell(scores: Report, name: str) -> str:
    if (value := scores.get(name)) is None:
        return "-"
    form, std = FORMATS.get(name, ".3f" if abs(value) < 10 else ".1f"), scores.get(f"{name}_std")
    return f"{value:{form}}" if std is None else f"{value:{form}} ± {std:{form}}"


def _print_groups(title: str, groups: Mapping[str, Report]) -> None:
    """Among many groups, only those that each edit disturbs most."""
    table = Table(title, "succeeds", "others kept", box=box.SIMPLE_HEAD, show_edge=False)
    for name, scores in groups.items():
        kept = sorted(scores["kept"].items(), key=lambda each: each[1])[:MOST_KEPT]
        others = ", ".join(f"{other} {fraction:.1%}" for other, fraction in kept)
        table.add_row(Text(printable(name)), f"{scores['success']:.1%}", Text(printable(others)))
    terminal.print(table, "")


def flat_rows(report: Report) -> dict[str, Report]:
    """The numbers of each direction, and last their mean."""
    rows = {name: _numbers(scores) for name, scores in report.get("pairs", {}).items()}
    mean, classifier = _numbers(report.get("scores", {})), report.get("classifier", {})
    mean |= _numbers(report.get("samples", {})) | _numbers(classifier.get("scores", {}), "classifier_")
    for kind in filter(classifier.__contains__, KINDS):
        for name, scores in classifier[kind]["pairs"].items():
            rows.setdefault(name, {}).update(_numbers(scores, f"classifier_{kind}_"))
        mean |= _numbers(classifier[kind]["mean"], f"classifier_{kind}_")
    return rows | {"mean": mean | report.get("masks", {})}


def _numbers(scores: Report, prefix: str = "") -> Report:
    both = scores | scores.get("samples", {})
    return {prefix + name: value for name, value in both.items() if not isinstance(value, dict | str)}


def summary(reports: Mapping[str, Report], seed_groups: Sequence[Sequence[str]]) -> list[Report]:
    """A row for each model, and one for each group of runs that differ only in their seed."""
    means = {name: flat_rows(report)["mean"] for name, report in reports.items()}
    rows = [{"model": name, "step": reports[name]["step"], **scores} for name, scores in means.items()]
    for names in seed_groups:
        row: Report = {"model": f"{len(names)} seeds of {names[0]}"}
        for score, mean in mean_scores(means[name] for name in names).items():
            if mean is not None and all(score in means[name] for name in names):
                row |= {score: mean, f"{score}_std": stdev(means[name][score] for name in names)}
        rows.append(row)
    return rows


def write_json(folder: Path, report: Report) -> None:
    text = json.dumps({"version": SCORES_VERSION, **_rounded(report)}, indent=2, ensure_ascii=False)
    write_text(folder / JSON, text + "\n")


def write_csv(folder: Path, rows: Sequence[Report]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys(_as_text(key) for row in rows for key in row)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({_as_text(key): _as_text(value) for key, value in _rounded(row).items()} for row in rows)
    write_text(folder / CSV, text.getvalue())


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    return float(f"{value:.6g}") if isinstance(value, float) else value
