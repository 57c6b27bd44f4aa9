"""--profile and --detect_anomaly. They watch the steps from outside, and change no weight."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, TypeVar

import torch
from torch.profiler import profile

from ganshift.misc.console import log, short_path
from ganshift.misc.errors import Diverged
from ganshift.misc.files import replacing, write_text
from ganshift.training.run import Run

T = TypeVar("T")
WARM_UP_STEPS, MOST_OPERATIONS, LONGEST_NAME = 2, 12, 44


@contextmanager
def detecting_anomalies(run: Run) -> Iterator[None]:
    with torch.autograd.set_detect_anomaly(run.settings.inspect.anomalies):
        try:
            yield
        except RuntimeError as error:
            if "returned nan values" not in str(error):
                raise
            raise Diverged(
                f"At step {run.state.step + 1}: {str(error).splitlines()[0]} The warning above shows where "
                "that operation was called. Nothing of this step was saved."
            ) from error


class Profiler:
    """Traces a few of rank 0's steps, and reports when they are over or the run ends."""

    def __init__(self, run: Run, steps: range) -> None:
        wanted = run.settings.inspect
        first = min(WARM_UP_STEPS, len(steps) - 1)
        count = wanted.profile_steps if wanted.profile and run.group.is_rank_zero else 0
        self._traced = steps[first : first + count]
        self._run = run
        self._profile: profile | None = None

    def __enter__(self) -> "Profiler":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._profile and failure:
            self._profile.stop()
        elif self._profile:
            self._report(self._profile)

    def watch(self, batches: Iterable[T]) -> Iterator[T]:
        """A step lasts from one request for a batch to the next."""
        self._before_step()
        for batch in batches:
            yield batch
            self._before_step()

    def _before_step(self) -> None:
        traced = self._run.state.step + 1 in self._traced
        if traced and not self._profile:
            self._profile = profile(profile_memory=True, record_shapes=True)
            self._profile.start()
        elif self._profile and not traced:
            self._report(self._profile)

    def _report(self, done: profile) -> None:
        done.stop()
        self._profile, run, trace = None, self._run, self._run.folder.profile / "trace.json"
        with replacing(trace) as partial:
            done.export_chrome_trace(str(partial))
        rise = _highest_rise(json.loads(trace.read_bytes())["traceEvents"])
        text = (
            f"Steps {self._traced.start} to {run.state.step}\n\n"
            + _costs(done.key_averages(), on_gpu=run.hardware.device.type == "cuda")
            + f"Memory: tensors rose by up to {rise / 1e6:,.1f} MB within these steps, "
            f"and the peak is {run.hardware.peak_memory() / 1e6:,.0f} MB.\n"
        )
        write_text(trace.with_name("summary.txt"), text)
        log.info(f"{text}Trace:  {short_path(trace)}, for Perfetto or chrome://tracing")


def _costs(events: Iterable[Any], *, on_gpu: bool) -> str:
    """Phases with all that they hold, and then the costliest operations by themselves.

    torch's own table mixes the two, and is twice as wide as a terminal.
    """
    device = "device" if on_gpu else "cpu"
    phases = [(getattr(each, f"{device}_time_total"), each) for each in events if each.is_user_annotation]
    operations = [
        (getattr(each, f"self_{device}_time_total"), each) for each in events if not each.is_user_annotation
    ]
    lines = []
    for title, timed, most in (("phase", phases, None), ("operation", operations, MOST_OPERATIONS)):
        lines.append(f"{title:{LONGEST_NAME}} {'calls':>7} {'ms':>9} {'MB taken':>10}")
        for time, each in sorted(timed, key=lambda pair: -pair[0])[:most]:
            taken = getattr(each, f"{device}_memory_usage") / 1e6
            lines.append(
                f"{each.key:{LONGEST_NAME}.{LONGEST_NAME}} {each.count:7} {time / 1e3:9.1f} {taken:10.1f}"
            )
        lines.append("")
    return "\n".join(lines) + "\n"


def _highest_rise(events: list[dict[str, Any]]) -> int:
    changes = sorted((each["ts"], each["args"]["Bytes"]) for each in events if each.get("name") == "[memory]")
    return max(accumulate((change for _, change in changes), initial=0))
