"""Values read back from each real dashboard: on loopback, or in its offline mode."""

import json
import os
import socket
import sys
import zipfile
from pathlib import Path

import pytest

from ganshift.loggers import dashboards as visdom_logger
from ganshift.loggers.dashboards import TensorBoard
from ganshift.runtime.spawn import free_port
from ganshift.training.learner import Learner
from tests.support import CHECKOUT, MAIN, checkpoints, need_module, records, run_process, tiny
from tests.workers import background, listening, wait_until

NAMES = ("g/adversarial", "lr", "seconds_per_step", "memory_mb", "eval_latent/accuracy")
OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_START_ONLINE": "0",
    "COMET_ERROR_TRACKING_ENABLE": "0",
}


def curve(name):
    return [(each["step"], pytest.approx(each[name], rel=1e-6)) for each in records("run") if name in each]


def train_with_a_setback(run, photos, *flags):
    """Steps 3 and 4 are logged, lost with their checkpoint, and taken again."""
    words = tiny(photos, "run", "--save_every", 2, "--eval_every", 3, "--sample_every", 3, *flags)
    run(*words, "--stop_at", 4)
    checkpoints("run")[-1].unlink()
    run(*words)
    assert [each["step"] for each in records("run")] == list(range(7))


def test_tensorboard(cli, photos):
    need_module("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train_with_a_setback(cli, photos, "--TENSORBOARD")
    events = EventAccumulator("run/tensorboard").Reload()
    for name in NAMES:
        assert [(each.step, each.value) for each in events.Scalars(name)] == curve(name)
    assert [each.step for each in events.Images("samples")] == [0, 3, 6]
    assert b"batch_size: 6" in events.Tensors("settings/text_summary")[0].tensor_proto.string_val[0]


def test_a_failing_dashboard_costs_one_warning(cli, photos, monkeypatch):
    monkeypatch.setattr(TensorBoard, "write", lambda *_: 1 / 0)
    assert cli(*tiny(photos, "run", "--TENSORBOARD")).err.count("without tensorboard") == 1


def test_a_missing_extra_gives_the_install_command(refused, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert 'pip install ".[wandb]"' in refused(*tiny(photos, "run", "--WANDB"))


@pytest.fixture
def visdom_server(tmp_path):
    need_module("visdom")
    port = free_port()
    start = "from visdom.server.run_server import main; main()"  # without its download of scripts

    with background(
        [sys.executable, "-c", start, "-port", port, "-bind_local", "-env_path", tmp_path]
    ) as server:
        wait_until(lambda: listening(port))
        yield server, port


def visdom_flags(port):
    return ["--VISDOM", "--visdom_url", f"http://127.0.0.1:{port}"]


def test_visdom(cli, photos, visdom_server):
    port = visdom_server[1]
    train_with_a_setback(cli, photos, *visdom_flags(port), "--set", "data.name=<b>x")
    client = sys.modules["visdom"].Visdom("http://127.0.0.1", port=port, use_incoming_socket=False)
    (environment,) = [each for each in client.get_env_list() if each.startswith("run-")]
    windows = json.loads(client.get_window_data(env=environment))
    for name in NAMES:
        (line,) = windows[name]["content"]["data"]
        assert list(zip(line["x"], line["y"], strict=True)) == curve(name)
    assert windows["samples"]["type"] == "image"
    assert "&lt;b&gt;x" in windows["settings"]["content"]


def on_step(monkeypatch, number, action):
    take = Learner.step

    def step(self, batch, step):
        if step == number:
            action()
        return take(self, batch, step)

    monkeypatch.setattr(Learner, "step", step)


def test_an_absent_visdom_costs_one_warning(cli, photos):
    need_module("visdom")
    err = cli(*tiny(photos, "run", "--eval_every", 0, *visdom_flags(free_port()))).err
    assert len(err.splitlines()) == 1
    assert "Visdom" in err


def test_a_visdom_that_dies_costs_one_warning(cli, photos, visdom_server, monkeypatch):
    server, port = visdom_server
    on_step(monkeypatch, 3, lambda: (server.kill(), server.wait()))
    assert len(cli(*tiny(photos, "run", "--eval_every", 0, *visdom_flags(port))).err.splitlines()) == 1


def test_training_does_not_wait_for_a_silent_visdom(cli, photos, monkeypatch):
    """The server stays silent until the last step, which a waiting run would never reach."""
    need_module("visdom")
    monkeypatch.setattr(visdom_logger, "ANSWER_SECONDS", None)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        on_step(monkeypatch, 6, lambda: silent.accept()[0].close())
        err = cli(*tiny(photos, "run", "--eval_every", 0, *visdom_flags(silent.getsockname()[1]))).err
    assert len(err.splitlines()) == 1


def test_a_visdom_that_never_answers_is_given_up(cli, photos, monkeypatch):
    need_module("visdom")
    monkeypatch.setattr(visdom_logger, "ANSWER_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        err = cli(*tiny(photos, "run", "--eval_every", 0, *visdom_flags(silent.getsockname()[1]))).err
    assert err.count("does not answer") == 1


def offline(*words):
    homes = {name: os.getcwd() for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR")}
    user = {"USER": "alice", "LOGNAME": "alice"}
    return run_process([*MAIN, *words], env={**os.environ, **OFFLINE, **homes, **user})


def assert_private(text, photos):
    """Of the user, the machine, the command line and the console."""
    places = Path.cwd().parent, photos, CHECKOUT, sys.prefix
    for secret in (*map(str, places), "alice", f'"{socket.gethostname()}"', "--run_dir", "Finished at"):
        assert secret not in text, text[max(0, text.find(secret) - 300) :][:600]


def wandb_records(path):
    """A .wandb file is a LevelDB log: 32 KiB blocks of pieces, each with a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pieces, at = pieces + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""
        at += -at % 32768 if -at % 32768 < 7 else 0


def test_weights_and_biases(photos):
    need_module("wandb")
    train_with_a_setback(offline, photos, "--WANDB")
    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert len(files) == 2
    assert files[0].name == files[1].name
    stored = [record for file in files for record in wandb_records(file)]
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in r.history.item}
        for r in stored
    ]
    by_step = {row["_step"]: row for row in rows if row}
    for name in NAMES:
        assert [(step, row[name]) for step, row in by_step.items() if name in row] == curve(name)
    assert [step for step, row in by_step.items() if "samples" in row] == [0, 3, 6]
    assert any(item.key == "train.batch_size" for record in stored for item in record.run.config.update)
    uploads = [path for path in Path("run/wandb").glob("offline-run-*/files/*") if path.is_file()]
    assert_private("".join([*map(str, stored), *(path.read_text() for path in uploads)]), photos)


def test_comet(photos):
    need_module("comet_ml")
    train_with_a_setback(offline, photos, "--COMET")
    archives = [
        zipfile.ZipFile(path) for path in sorted(Path("run/comet").glob("*.zip"), key=os.path.getmtime)
    ]
    keys = {json.loads(each.read("experiment.json"))["offline_id"] for each in archives}
    assert (len(archives), len(keys)) == (2, 1)
    messages = [json.loads(line) for each in archives for line in each.read("messages.json").splitlines()]
    metrics = [each["payload"]["metric"] for each in messages if each["payload"].get("metric")]
    for name in NAMES:
        found = {each["step"]: each["metricValue"] for each in metrics if each["metricName"] == name}
        assert sorted(found.items()) == curve(name)
    assert "train.batch_size" in str(messages)
    contents = [each.read(name).decode("latin-1") for each in archives for name in each.namelist()]
    assert_private("".join(contents), photos)
    assert sum(each["payload"].get("upload_type") == "visualization" for each in messages) >= 3
