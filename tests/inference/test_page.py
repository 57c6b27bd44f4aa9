"""The page, in a real browser."""

import os
import re
import signal
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
from PIL import Image

import ganshift
from ganshift.config import Settings
from ganshift.inference.mask_translator import photo_translator
from ganshift.inference.pipeline import Pipeline
from ganshift.inference.styles import StyleFactory
from ganshift.inference.web.server import serving
from ganshift.inference.web.workshop import Workshop
from ganshift.main import main
from ganshift.runtime.hardware import Hardware
from ganshift.runtime.spawn import free_port
from ganshift.storage.model_file import load_model
from tests.support import CHECKOUT, COLOURS, MAIN, draw_photos, need_module, need_program, pixels, tiny
from tests.workers import background, listening, wait_until

PATIENCE = 60_000
MARKUP = "<img src=x onerror=alert(1)>"
PASTE = """async (bytes) => {
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File([new Uint8Array(bytes)], "pasted.png", {type: "image/png"}));
    document.body.dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true}));
}"""


@pytest.fixture(scope="module")
def browser():
    need_module("gradio"), need_module("playwright")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=need_program("chromium"), args=["--disable-background-networking"]
        )


@contextmanager
def served(path):
    model = load_model(path)
    translator = photo_translator(model.networks, Hardware())
    with serving(
        model,
        Pipeline(translator),
        StyleFactory(translator, model.classifier),
        Settings().replace({"demo.port": free_port()}),
    ) as address:
        yield address


class Visitor:
    """Opens the page, and lets nothing leave the machine."""

    def __init__(self, browser, address, width=1280):
        from playwright.sync_api import expect

        self.expect, self.elsewhere = expect, []
        self.page = browser.new_page(viewport={"width": width, "height": 800})
        self.page.set_default_timeout(PATIENCE)
        self.page.route(lambda url: not url.startswith((address, "blob:")), self._refuse)
        self.page.goto(address)
        self.reads("Add a picture first.")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.page.close()
        assert not self.elsewhere

    def _refuse(self, route):
        self.elsewhere.append(route.request.url)
        route.abort()

    def upload(self, path, place="picture"):
        self.page.locator(f"#{place} input[type=file]").set_input_files(path)

    def remove(self, place="picture"):
        self.page.locator(f"#{place}").get_by_label("Remove Image").click()

    def choose(self, group, value):
        self.page.get_by_label(group, exact=True).click()
        self.page.get_by_role("option", name=value).click()

    def click(self, name):
        self.page.get_by_role("button", name=name).click()

    def reads(self, text):
        self.expect(self.page.locator("#status")).to_contain_text(text)

    def download(self):
        with self.page.expect_download() as download:
            self.page.locator("#download").click()
        return download.value.suggested_filename, pixels(download.value.path())


def noise(path, size=(30, 40)):
    Image.fromarray(np.random.default_rng(len(path)).integers(0, 256, (*size, 3), np.uint8)).save(path)
    return path


@pytest.fixture(scope="module")
def address(browser, trained):
    with served(trained) as address:
        yield address


def test_styles_can_be_picked_and_found_again_with_or_without_a_reference(browser, address, trained):
    model, photo, reference = ganshift.load(trained), noise("cat.png"), noise("reference.png")
    with Visitor(browser, address) as visitor:
        visitor.upload(photo)
        visitor.choose("domain", "red")
        visitor.reads("red, in the typical style,")
        name, found = visitor.download()
        assert name == "cat-red.png"
        assert np.array_equal(found, model.translate(photo, "red"))
        assert visitor.page.locator("#result img").count() == 2
        visitor.click("More styles")
        visitor.reads("style 7,")
        visitor.click("Earlier styles")
        visitor.reads("style 1,")
        visitor.click("Style 4")
        visitor.reads("style 4,")
        visitor.page.get_by_label("Random style", exact=True).fill("3")
        visitor.reads("style 3,")
        visitor.expect(visitor.page.locator("#styles .selected")).to_have_text("Style 3")
        name, found = visitor.download()
        assert name == "cat-red-style3.png"
        assert np.array_equal(found, model.translate(photo, style=model.styles("red", 3)[2]))

        visitor.click("Take the style from a reference")
        visitor.upload(reference, "reference")
        visitor.reads("red, in the reference's style")
        assert np.array_equal(visitor.download()[1], model.translate(photo, "red", reference))
        visitor.click("Style 2")
        visitor.reads("red, in style 2,")
        visitor.page.get_by_label("The reference", exact=True).check()
        visitor.reads("red, in the reference's style")
        visitor.remove("reference")
        visitor.reads("red, in style 2,")


def test_the_result_follows_the_keyboard_and_changes_made_while_it_works(browser, address, monkeypatch):
    working, may_finish, answer = threading.Event(), threading.Event(), Workshop.answer

    def slowly(*arguments):
        working.set()
        may_finish.wait(60)
        return answer(*arguments)

    monkeypatch.setattr(Workshop, "answer", slowly)
    with Visitor(browser, address) as visitor:
        visitor.page.evaluate(PASTE, list(Path(noise("a.png")).read_bytes()))
        while not working.is_set():
            visitor.page.wait_for_timeout(20)
        visitor.choose("domain", "green")
        for _ in range(2):
            visitor.page.get_by_label("range slider for Strength").press("ArrowLeft")
        visitor.page.get_by_label("Random style", exact=True).fill("12")
        may_finish.set()
        visitor.reads("green, in style 12, at strength 0.9")
        visitor.remove()
        visitor.reads("Add a picture first.")
        visitor.expect(visitor.page.locator("#result img")).to_have_count(0)
        visitor.expect(visitor.page.locator("#download")).to_be_disabled()


def test_a_bad_upload_is_explained_and_any_good_one_is_shown(browser, address):
    Path("words.jpg").write_text("no"), Path("empty.png").touch()
    Image.new("1", (20_000, 10_000)).save("huge.png")
    with Visitor(browser, address) as visitor:
        for name, cause in (
            ("words.jpg", "not an image"),
            ("empty.png", "not an image"),
            ("huge.png", "more than 120"),
        ):
            visitor.upload(name)
            notice = visitor.page.get_by_role("alert").filter(has_text=name)
            visitor.expect(notice).to_have_text(
                re.compile(f"^Cannot read {name}: [^/]*{cause}[^/]*Choose a JPEG[^/]*$")
            )
            visitor.expect(visitor.page.locator("#picture img")).to_have_count(0)
        visitor.click("Example 1")
        visitor.expect(visitor.page.get_by_role("alert").filter(has_text="huge")).to_have_count(0)
        visitor.remove()
        visitor.reads("Add a picture first.")
        for name in ("scan.tif", "phone.heic"):
            visitor.upload(noise(name))
            visitor.reads("the typical style")
            visitor.expect(visitor.page.locator("#picture img")).to_have_js_property("naturalWidth", 40)
            visitor.remove()
            visitor.reads("Add a picture first.")


def test_on_a_phone_the_controls_follow_the_result_and_all_have_names(browser, address):
    with Visitor(browser, address, width=375) as visitor:
        page = visitor.page
        visitor.upload(noise("a.png"))
        visitor.reads("the typical style")
        result, styles = (page.locator(each).bounding_box() for each in ("#result", "#styles"))
        assert 0 < styles["y"] + styles["height"] - result["y"] < 800
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert page.get_by_role("heading", level=1).inner_text() == "ganshift"
        controls = re.findall(
            r"- '?(?:button|link|slider|spinbutton|combobox|listbox|radio|textbox)\b(.*)",
            page.locator("body").aria_snapshot(),
        )
        assert len(controls) > 15
        assert [each for each in controls if not each.startswith(' "')] == []


def test_programs_can_call_the_route(address, trained):
    from gradio_client import Client, handle_file

    client = Client(address, verbose=False, download_files=Path.cwd())
    for number, seed in ((0, None), (1, 0)):
        found = client.predict(handle_file(noise("a.png")), None, number, 1, 2, api_name="/translate")
        assert np.array_equal(pixels(found), ganshift.load(trained).translate("a.png", "red", seed=seed))


def test_with_a_mask_model_a_group_stays_as_it_is_beside_a_reference(browser):
    path, photo, reference = CHECKOUT / "tests/stored/version-2", noise("a.png"), noise("cap.png")
    with served(path) as address, Visitor(browser, address) as visitor:
        visitor.upload(photo)
        visitor.click("Take the style from a reference")
        visitor.upload(reference, "reference")
        visitor.reads("Everything is set to stay as it is.")
        visitor.choose("hat", "yes")
        visitor.reads("hat=yes, in the reference's style")
        assert np.array_equal(
            visitor.download()[1], ganshift.load(path).translate(photo, "hat=yes", reference)
        )


def test_a_one_way_model_of_scans_offers_its_target_and_gives_its_own_values(browser):
    run = CHECKOUT / "tests/stored/version-11"
    with served(run) as address, Visitor(browser, address) as visitor:
        visitor.upload(run / "input.tif")
        visitor.expect(visitor.page.locator("#picture img")).to_have_attribute("src", re.compile("png$"))
        visitor.page.get_by_label("Random style", exact=True).fill("2")
        visitor.reads("map, in style 2")
        assert visitor.page.locator("#result img").count() == 2
        with visitor.page.expect_download() as download:
            visitor.page.locator("#download").click()
        assert download.value.suggested_filename == "input-map-style2.tif"
        model, found = ganshift.load(run), tifffile.imread(download.value.path())
        first_page = tifffile.imread(run / "input.tif", key=0)
        assert np.array_equal(found, model.translate(first_page, style=model.styles("map", 2)[1]))
        visitor.page.get_by_label("domain").click()
        visitor.expect(visitor.page.get_by_role("option")).to_have_text([re.compile("map")])


def test_the_command_serves_a_model_without_a_classifier_to_this_machine_alone(browser, tmp_path):
    domains = {"blue": COLOURS["blue"], MARKUP: COLOURS["red"]}
    assert main(tiny(draw_photos(Path("d"), domains), "run", "--steps", 1, "--eval_every", 0)) == 0
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    with background(
        [*MAIN, "--mode", "demo", "--run_dir", "run", "--web", "--port", port, "--target", "blue"]
    ) as server:
        wait_until(lambda: listening(port) or server.poll() is not None)
        with Visitor(browser, address) as visitor:
            visitor.upload(noise("a.png"))
            visitor.reads("blue, in the typical style")
            visitor.choose("domain", "onerror")
            visitor.reads(f"{MARKUP}, in the typical style")
            assert not visitor.page.locator("img[src=x]").count()
            visitor.page.get_by_label("Random style", exact=True).fill("2")
            visitor.page.get_by_label("number input for Strength").fill("0")
            visitor.reads("style 2, at strength 0")
            assert np.array_equal(visitor.download()[1], pixels("a.png"))
            visitor.page.get_by_label("domain").click()
            visitor.expect(visitor.page.get_by_role("option")).to_have_count(2)

        listeners = {each.laddr.ip for each in server.net_connections() if each.status == psutil.CONN_LISTEN}
        assert listeners == {"127.0.0.1"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="403"):
            direct.open(f"{address}/gradio_api/file={tmp_path / 'a.png'}")
        assert re.search(r'"max_file_size": ?52428800', direct.open(f"{address}/config").read().decode())
        os.kill(server.pid, signal.SIGINT)
        assert server.wait(60) == 130
