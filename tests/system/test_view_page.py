"""The viewer's page in headless Chromium, fed by a real daemon."""

import contextlib
import http.server
import itertools
import shutil
import threading
from urllib.parse import urlsplit

import numpy as np
import pytest
from harness import BINS, LAST, PATIENCE_S, PIXELS, Events, histogram, wait_until
from numpy.testing import assert_allclose, assert_array_equal

playwright = pytest.importorskip("playwright.sync_api")

NEAR = 40 + 5 * np.arange(PIXELS)
FAR = 220 - 3 * np.arange(PIXELS)
SUM = {"histogram.window": 0}
CALIBRATED = {"calibration.scale": 0.5, "calibration.offset": 3, "calibration.unit": "keV"}


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@contextlib.contextmanager
def other_site():
    """The address of a second web server on loopback, whose only page is an error's."""
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), http.server.BaseHTTPRequestHandler
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


class Viewer:
    """A page, and a front end that sends the same events as frame after frame."""

    def __init__(self, daemon, server, page, events):
        self.daemon, self.server, self.page, self.events = daemon, server, page, events
        self.frames = itertools.count()

    def open(self, fragment=""):
        self.page.goto(self.server.wait_for_line("^http://") + fragment)

    @contextlib.contextmanager
    def hidden(self):
        """Treats the page as a browser treats a hidden tab, which a headless one has not."""
        self.page.evaluate("""() => {
            const set = (value) => {
                Object.defineProperty(document, "hidden", { value, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            };
            const [request, waiting] = [requestAnimationFrame, []];
            window.requestAnimationFrame = (callback) => waiting.push(callback);
            window.showAgain = () => {
                window.requestAnimationFrame = request;
                set(false);
                waiting.forEach((callback) => request(callback));
            };
            set(true);
        }""")
        yield
        self.page.evaluate("showAgain()")

    def send(self):
        frame = next(self.frames)
        self.daemon.send(self.events.encode(frame=frame))
        return frame

    def run(self, frames=3):
        """Sends a whole run at once, and returns its valid histograms."""
        flags = [0] * (frames - 1) + [LAST]
        self.daemon.send(*(self.events.encode(frame=i, flags=f) for i, f in enumerate(flags)))
        self.daemon.settle()
        return frames * histogram(self.events).valid

    def expect_values(self, expression, truth):
        def agrees():
            shown = np.array(self.evaluate(f"[...{expression} ?? []]"), float)
            return shown.shape == np.shape(truth) and np.allclose(
                shown, truth, atol=1e-4, equal_nan=True
            )

        wait_until(agrees, f"{expression} to be {truth}")

    def expect_image(self, truth):
        self.expect_values("image.values", truth)

    def expect_histogram(self, truth):
        self.expect("#totals", f"{truth.sum():,} valid")
        assert_allclose(self.saved_histograms()["valid"], truth)

    def text(self, selector):
        return self.page.text_content(selector)

    def expect(self, selector, text):
        playwright.expect(self.page.locator(selector)).to_contain_text(
            text, timeout=PATIENCE_S * 1e3
        )

    def show_frame(self, topic="sum/all"):
        """Sends a frame, and waits for it and its histograms to be drawn."""
        self.daemon.wait_for_topics(topic)
        frame = self.send()
        wait_until(lambda: self.text("#frame") == str(frame) and self.text("#totals"), "the frame")

    def evaluate(self, expression):
        return self.page.evaluate(
            f"import('./main.js').then(({{image, histograms, phasors}}) => {expression})"
        )

    def place(self, plot, x, y):
        """Where a point of a plot lies on the page."""
        return self.evaluate(
            f"[{plot}.x.at({x}) + {plot}.canvas.getBoundingClientRect().x,"
            f" {plot}.y.at({y}) + {plot}.canvas.getBoundingClientRect().y]"
        )

    def drag(self, plot, start, end):
        self.page.mouse.move(*self.place(plot, *start))
        self.page.mouse.down()
        self.page.mouse.move(*self.place(plot, *end))
        self.page.mouse.up()

    def colour(self, row, column):
        at = f"image.x.at({column}), image.y.at({row})"
        return bytes(self.evaluate(f"[...image.context.getImageData({at}, 1, 1).data]")).hex()[:6]

    def saved_histograms(self):
        with self.page.expect_download() as download:
            self.page.click("#save")
        return np.genfromtxt(download.value.path(), delimiter=",", names=True)


@pytest.fixture
def make_viewer(browser, start_daemon, start_pixhist, rng):
    """Also checks that the page raises no error and asks for nothing from elsewhere."""
    context = browser.new_context(viewport={"width": 1200, "height": 720})
    errors, hosts = [], set()
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))

    def start(settings=None, *, control=False):
        daemon = start_daemon(settings)
        options = ["--control", daemon.control] if control else []
        server = start_pixhist("view", "--from", daemon.publish, "--port", 0, *options)
        events = Events.returns(rng, FAR, 400) + Events.returns(rng, NEAR, 150) + Events.random(rng)
        return Viewer(daemon, server, context.new_page(), events)

    yield start
    context.close()
    assert (errors, hosts) == ([], {"127.0.0.1"})


@pytest.fixture
def open_viewer(make_viewer):
    def start(settings=None):
        viewer = make_viewer(settings)
        viewer.daemon.wait_for_topics("peaks")
        viewer.send()
        viewer.open()
        viewer.show_frame()
        return viewer

    return start


def test_the_image_shows_the_chosen_return_on_a_fitting_scale(open_viewer):
    viewer = open_viewer()
    for choice, truth in [("strongest", FAR), ("nearest", NEAR), ("farthest", FAR)]:
        viewer.page.select_option("#return", label=f"{choice} return")
        assert_allclose(viewer.evaluate("[...image.values]"), truth, atol=1)
        low, high = (float(viewer.page.input_value(end)) for end in ("#low", "#high"))
        assert -1 < truth.min() - low < 10 and -1 < high - truth.max() < 10

    viewer.page.select_option("#colours", "Grey")
    viewer.page.fill("#low", "205")
    viewer.page.fill("#high", "206")
    assert (viewer.colour(0, 3), viewer.colour(3, 0)) == ("ffffff", "202020")

    viewer.page.select_option("#quantity", "invalid")
    totals = histogram(viewer.events).invalid.sum(axis=1)
    assert_array_equal(viewer.evaluate("[...image.values]"), totals)
    viewer.page.mouse.move(*viewer.place("image", 2, 1))
    assert viewer.text("#image-readout") == f"Pixel 6 (row 1, column 2): {totals[6]}"


def test_a_pixel_or_a_region_gives_its_histograms(open_viewer):
    viewer = open_viewer()
    truth = histogram(viewer.events)
    for start, end, topic, pixels in [
        ((3, 2), (1, 1), "sum/1-2,1-3", [5, 6, 7, 9, 10, 11]),
        ((2, 1), (2, 1), "hist/6", [6]),
    ]:
        viewer.drag("image", start, end)
        viewer.show_frame(topic)
        saved = viewer.saved_histograms()
        assert_array_equal(saved["valid"], truth.valid[pixels].sum(axis=0))
        assert_array_equal(saved["invalid"], truth.invalid[pixels].sum(axis=0))
    listed = viewer.page.locator("#peaks td:nth-child(2)").all_text_contents()
    assert_allclose(np.array(listed, float), [FAR[6], NEAR[6]], atol=1)

    viewer.page.check("#add-up")
    viewer.show_frame("hist/6")
    assert_array_equal(viewer.saved_histograms()["valid"], 2 * truth.valid[6])

    viewer.page.click("#peaks tbody tr:nth-child(2)")
    low, high = viewer.evaluate("[histograms.x.low, histograms.x.high]")
    assert (low + high) / 2 == pytest.approx(NEAR[6], abs=1) and high < FAR[6]
    viewer.drag("histograms", (60, 1), (80, 1))
    assert_allclose(viewer.evaluate("[histograms.x.low, histograms.x.high]"), [60, 80], atol=1)
    viewer.page.check("#histogram-log")
    one, ten, hundred = viewer.evaluate("[1, 10, 100].map((n) => histograms.y.at(n))")
    assert one - ten == pytest.approx(ten - hundred)
    viewer.page.click("#zoom-out")
    assert viewer.evaluate("histograms.x.high - histograms.x.low") == BINS

    viewer.page.press("#image", "ArrowDown")
    viewer.daemon.wait_for_topics("hist/10")
    viewer.page.close()
    wait_until(lambda: not any("/" in topic for topic in viewer.daemon.status()["topics"]))


def test_masked_and_missing_pixels_and_losses_are_shown(open_viewer):
    viewer = open_viewer({"detector.mask": [5], "frames.timeout_ms": 50})
    viewer.expect("#losses", "None")
    viewer.events = viewer.events.within(range(12))
    viewer.show_frame()
    assert viewer.page.locator("#marks li").all_text_contents() == ["masked: 1", "missing data: 4"]
    assert (viewer.colour(1, 1), viewer.colour(3, 0)) == ("8d939c", "ff2d55")
    viewer.expect("#losses-note", "1 frames_incomplete")
    first_status = """async () => {
        const { Figures } = await import("./figures.js");
        new Figures().showStatus({ instance: 1, frames_per_second: 1, latency_ns: {},
                                   counters: { events_late: 1 } }, 0);
        return document.getElementById("losses").textContent;
    }"""
    assert viewer.page.evaluate(first_status) == "Some so far"


def test_the_unit_is_used_and_stays_text(open_viewer):
    unit = "<b id=x>µ</b>"
    viewer = open_viewer(
        {"calibration.scale": 0.5, "calibration.offset": 3, "calibration.unit": unit}
    )
    viewer.drag("image", (0, 0), (0, 0))
    viewer.show_frame("hist/0")
    assert_allclose(viewer.evaluate("[...image.values]"), 3 + 0.5 * FAR, atol=0.5)
    assert_allclose(viewer.saved_histograms()["value"], 3 + 0.5 * np.arange(BINS))
    assert unit in viewer.text("#quantity") and unit in viewer.text("#peaks")
    assert viewer.page.locator("#x").count() == 0


def test_it_skips_to_the_newest_frame_and_outlives_restarts(open_viewer, start_pixhist):
    viewer = open_viewer()
    viewer.page.click("#pause")
    shown = viewer.text("#frame")
    for _ in range(200):
        viewer.send()
    viewer.daemon.settle()
    viewer.expect("#losses-note", "in 202 frames")
    assert viewer.text("#frame") == shown
    viewer.send()
    viewer.page.click("#pause")
    viewer.expect("#frame", "202")

    viewer.daemon.stop()
    viewer.server.stop()
    viewer.expect("#state", "pixhist view is gone")
    start_pixhist("view", "--from", viewer.daemon.publish, "--port", urlsplit(viewer.page.url).port)
    viewer.expect("#state", "No word from the daemon")
    viewer.daemon.start()
    viewer.frames = itertools.count()
    viewer.show_frame()


def test_a_short_run_is_shown_by_a_page_that_was_open_before(make_viewer):
    viewer = make_viewer(SUM)
    viewer.open("#show=window_counts")
    viewer.daemon.wait_for_only_topics("map/counts", "sum/all")
    valid = viewer.run(frames=3)
    viewer.expect_image(valid.sum(axis=1))
    viewer.expect_histogram(valid.sum(axis=0))

    viewer.drag("histograms", (60, 1), (80, 1))  # Without --control, this only zooms.
    viewer.expect_values("[Math.round(histograms.x.low)]", [60])
    assert viewer.daemon.status()["config"]["maps"]["windows"] == ["all"]
    viewer.page.reload()
    viewer.expect_image(valid.sum(axis=1))


@pytest.mark.parametrize("control", [False, True])
def test_a_hidden_page_shows_the_run_when_it_returns(make_viewer, control):
    viewer = make_viewer(SUM, control=control)
    viewer.open("#show=window_counts")
    viewer.daemon.wait_for_only_topics("map/counts", "sum/all")
    with viewer.hidden():
        if control:
            viewer.daemon.wait_for_only_topics()
        valid = viewer.run()
    viewer.expect_image(valid.sum(axis=1))
    viewer.expect_histogram(valid.sum(axis=0))


def test_each_map_is_shown_after_a_run_and_taken_alone(make_viewer):
    name = "<b id=x>near</b>"
    windows = {"maps.windows": ["all", f"{name}:..130"], "maps.period": 300.5}
    viewer = make_viewer(SUM | CALIBRATED | windows, control=True)
    valid = viewer.run()
    bins, near = np.arange(131), valid[:, :131]
    counts = near.sum(axis=1)
    mean = near @ bins / counts
    phasor = valid @ np.exp(2j * np.pi * np.arange(BINS) / 300.5) / valid.sum(axis=1)
    viewer.open("#show=window_counts")
    viewer.page.select_option("#window", name)
    for quantity, topic, truth in [
        ("g", "map/phasor", phasor.real),
        ("s", "map/phasor", phasor.imag),
        ("phase", "map/phasor", np.angle(phasor)),
        ("modulation", "map/phasor", abs(phasor)),
        ("window_counts", "map/counts", counts),
        ("spread", "map/mean", np.sqrt(near @ bins**2 / counts - mean**2)),
        ("mean_value", "map/mean", 3 + 0.5 * mean),
        ("mean", "map/mean", mean),
    ]:
        viewer.page.select_option("#quantity", quantity)
        viewer.expect_image(truth)
        viewer.daemon.wait_for_only_topics(topic, "sum/all")
    assert viewer.page.locator("#x").count() == 0

    viewer.page.fill("#least-counts", str(counts.max()))
    viewer.expect_image(np.where(counts == counts.max(), mean, np.nan))
    viewer.page.fill("#least-counts", "1")

    viewer.page.check("[value=phasor]")
    viewer.drag("image", (0, 1), (3, 1))
    centre = np.average(phasor[4:8], weights=valid[4:8].sum(axis=1))
    viewer.expect_values("phasors.centre", [centre.real, centre.imag])
    viewer.expect("#phasor-totals", f"4 pixels, {valid[4:8].sum():,} counts")
    viewer.daemon.wait_for_only_topics("map/mean", "map/phasor")
    # The cloud's pixels stand out from the empty plot.
    at = f"phasors.x.at({phasor[4].real}), phasors.y.at({phasor[4].imag})"
    assert viewer.evaluate(f"phasors.context.getImageData({at}, 1, 1).data[3]") == 255


def test_an_idle_daemon_gives_any_selection_and_the_map_of_a_dragged_window(make_viewer):
    viewer = make_viewer(SUM | CALIBRATED | {"maps.windows": ["mine:0..9"]}, control=True)
    valid = viewer.run()
    viewer.open()
    viewer.expect_histogram(valid.sum(axis=0))
    viewer.expect("#peaks", f"{viewer.daemon.get('peaks').count.sum()} peaks")
    viewer.drag("image", (2, 1), (2, 1))
    viewer.expect_histogram(valid[6])
    viewer.drag("image", (0, 0), (1, 1))
    viewer.expect_histogram(valid[[0, 1, 4, 5]].sum(axis=0))

    def windows():
        return viewer.daemon.status()["config"]["maps"]["windows"]

    for low, high in [(50, 80), (100, 200)]:
        viewer.drag("histograms", (high + 0.5, 1), (low - 0.5, 1))
        viewer.expect_image(valid[:, low : high + 1].sum(axis=1))
        assert windows() == ["mine:0..9", f"dragged:{low}..{high}"]
    viewer.page.click("#remove-window")
    viewer.expect_image(valid[:, :10].sum(axis=1))

    # Another client's change shows too. A window is then in keV, also on the spectrum.
    viewer.daemon.set({"maps.unit": "value"})
    viewer.expect_image(valid[:, :13].sum(axis=1))
    viewer.page.check("[value=spectrum]")
    viewer.expect_histogram(valid[[0, 1, 4, 5]].sum(axis=0))
    viewer.page.fill("#window-name", "mine")
    viewer.drag("histograms", (39.5, 1), (60.5, 1))
    viewer.expect_image(valid[:, 40:61].sum(axis=1))
    assert_allclose(np.array(windows()[0][5:].split(".."), float), [22.75, 33.25], atol=0.25)
    viewer.page.click("#remove-window")
    viewer.expect("#window-fault", "there is no window")


def test_another_site_in_the_browser_cannot_change_the_daemon(make_viewer):
    viewer = make_viewer(control=True)
    address = viewer.server.wait_for_line("^http://")
    with other_site() as other:
        viewer.page.goto(other)
        with viewer.page.expect_response(f"{address}windows") as answer:
            viewer.page.evaluate(
                """(url) => fetch(url, { method: "POST", mode: "no-cors", body: '["1..2"]' })
                    .catch(() => {})""",
                f"{address}windows",
            )
        assert answer.value.status == 403
    assert viewer.daemon.status()["config"]["maps"]["windows"] == ["all"]


def test_a_control_endpoint_of_another_daemon_is_named(make_viewer, start_daemon, start_pixhist):
    viewer = make_viewer()
    other = start_daemon()
    viewer.server = start_pixhist(
        "view", "--from", viewer.daemon.publish, "--control", other.control, "--port", 0
    )
    viewer.open()
    viewer.expect("#control-fault", "do not lead to the same daemon")
