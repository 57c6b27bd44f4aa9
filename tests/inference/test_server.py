"""The routes of `--web`, on loopback."""

import io
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import ganshift
from ganshift.config import Settings
from ganshift.inference.mask_translator import photo_translator
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.styles import StyleFactory
from ganshift.inference.web.service import Service
from ganshift.runtime.hardware import Hardware
from ganshift.runtime.spawn import free_port
from ganshift.storage.model_file import load_model
from tests.inference.test_ways_in import demo, noise
from tests.support import CHECKOUT, need_module, pixels

MOST_BYTES = 50 * 2**20


@contextmanager
def served(path, port=None):
    """Gives the port."""
    need_module("flask")
    from ganshift.inference.web.server import listen

    model, settings = load_model(path), Settings().replace({"demo.port": port or free_port()})
    translator = photo_translator(model.networks, Hardware())
    server = listen(Service(Pipeline(translator), StyleFactory(translator, model.classifier), settings), [])
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    try:
        yield server.port
    finally:
        server.shutdown()


def call(port, path, body=None, headers=None):
    """With the type that curl gives a body."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        headers = {"Content-Type": "application/x-www-form-urlencoded", **(headers or {})}
        connection.request("GET" if body is None else "POST", path, body, headers)
        answer = connection.getresponse()
        return SimpleNamespace(
            status=answer.status, type=answer.getheader("Content-Type"), body=answer.read()
        )


def form(**paths):
    head = '--cut\r\nContent-Disposition: form-data; name="{}"; filename="../{}"\r\n\r\n'
    parts = [head.format(name, each).encode() + Path(each).read_bytes() for name, each in paths.items()]
    return b"\r\n".join([*parts, b"--cut--"]), {"Content-Type": "multipart/form-data; boundary=cut"}


def translated(port, query, *request):
    answer = call(port, f"/translate?{query}", *request)
    assert answer.status == 200, answer.body
    return pixels(io.BytesIO(answer.body))


@pytest.fixture(scope="module")
def port(trained):
    with served(trained) as port:
        yield port


def test_a_posted_file_gets_the_pixels_of_demo(cli, trained, port):
    assert json.loads(call(port, "/targets").body) == ["blue", "green", "red"]
    body = Path(noise("a.jpg", (217, 333))).read_bytes()
    for query, flags in (("", []), ("&seed=3&strength=0.5", ["--seed", 3, "--strength", 0.5])):
        cli(*demo(trained, "a.jpg", "--target", "red", "--overwrite", *flags))
        assert np.array_equal(translated(port, f"target=red{query}", body), pixels("out/red/a.png"))
    for name, kind in (("webp", "WEBP"), ("tif", "TIFF"), ("same", "JPEG")):
        answer = call(port, f"/translate?target=red&format={name}", body)
        assert (answer.type, Image.open(io.BytesIO(answer.body)).format) == (f"image/{kind.lower()}", kind)


def test_a_form_adds_a_reference_and_a_region(trained, port):
    files = {"image": noise("a.png"), "reference": noise("b.png", seed=1), "keep": "mask.png"}
    Image.fromarray(np.tri(16, dtype=bool)).save("mask.png")
    expected = ganshift.load(trained).translate(target="red", **files)
    assert np.array_equal(translated(port, "target=red", *form(**files)), expected)


def test_four_clients_at_once_get_their_own_results(trained, port):
    model, together = ganshift.load(trained), threading.Barrier(4)
    jobs = [(noise(f"{at}.png", (40, 50), at), ("red", "blue")[at % 2], at) for at in range(4)]

    def client(path, target, seed):
        together.wait()
        return translated(port, f"target={target}&seed={seed}", Path(path).read_bytes())

    with ThreadPoolExecutor(4) as pool:
        for (path, target, seed), found in zip(jobs, pool.map(client, *zip(*jobs, strict=True)), strict=True):
            assert np.array_equal(found, model.translate(path, target, seed=seed))


def test_a_bad_request_gets_a_sentence(port):
    good, red = Path(noise("a.png")).read_bytes(), "/translate?target=red"
    Image.new("1", (20_000, 10_000)).save("huge.png"), Image.new("L", (9, 30)).save("tall.png")
    for status, words, *request in (
        (400, "The targets are: blue, green, red", "/translate", good),
        (400, "Unknown target '<b>'", "/translate?target=<b>", good),
        (400, "'strength'", f"{red}&strength=nan", good),
        (400, "'seed'", f"{red}&seed=-1", good),
        (400, "'format'", f"{red}&format=exe", good),
        (400, "'strenght'. Choose from", f"{red}&strenght=1", good),
        (400, "Send an image file", red, b""),
        (400, "Send an image file", red, *form(photo="a.png")),
        (400, "Cannot use the image: it is not an image", red, b"%PDF-1.4"),
        (400, "Cannot use the image: it is damaged", red, good[:200]),
        (400, "more than 120", red, Path("huge.png").read_bytes()),
        (400, "another shape", red, *form(image="a.png", region="tall.png")),
        (413, "50 MB", red, b"only the start", {"Content-Length": 2 * MOST_BYTES}),
        (413, "50 MB", red, [good, bytes(MOST_BYTES)]),  # in chunks, with no length
        (405, "not allowed", red),
        (404, "not found", "/static/../server.py"),
        (400, "not trusted", "/targets", None, {"Host": "elsewhere.invalid"}),
        (403, "other sites", red, good, {"Origin": "http://127.0.0.1:1"}),
        (403, "other sites", red, good, {"Origin": "null"}),
    ):
        answer = call(port, *request)
        assert (answer.status, answer.type) == (status, "text/plain; charset=utf-8")
        assert words in answer.body.decode()
        assert answer.body.endswith(b".\n")
        assert b"ganshift-" not in answer.body  # the folder of uploads
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert call(port, red, good, tunnel).status == 200


def test_a_one_way_model_lists_its_target_and_refuses_a_format_that_loses_values():
    run = CHECKOUT / "tests/stored/version-11"
    with served(run) as port:
        assert json.loads(call(port, "/targets").body) == ["map"]
        body = (run / "input.tif").read_bytes()
        assert call(port, "/translate", body).type == "image/tiff"
        assert b"Only .tif, .tiff can hold" in call(port, "/translate?format=jpg", body).body


def test_without_a_classifier_a_reference_needs_a_target():
    with served(CHECKOUT / "tests/stored/version-8") as port:
        answer = call(port, "/translate", *form(image=noise("a.png"), reference="a.png"))
    assert (answer.status, answer.body) == (400, b"Give a target. The targets are: blue, green, red.\n")


def test_a_port_in_use_is_explained(refused, trained):
    need_module("flask")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = "--mode", "demo", "--pretrained_model", trained, "--web", "--port", taken.getsockname()[1]
        assert "Choose another --port" in refused(*words)
