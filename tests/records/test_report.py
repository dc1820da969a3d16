import http.client
import random
import shutil
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

from kreg.core.errors import KregError
from kreg.core.trial import ErrorMap
from kreg.records.limits import Roofs, device_limits, stored_limits
from kreg.report.page import render
from kreg.report.server import PageServer
from kreg.report.standing import standing
from kreg.store.records import Record, Records

HOSTILE = '</script><img src=x onerror="window.hacked=1"><!-- $script'
CLIPBOARD = ["clipboard-read", "clipboard-write"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def add_run(add_run, store, tmp_path):
    """Made-up kernels are in no registry, so their runs stand for those made on another machine."""

    def add(*records, exit=0, **about):
        run = add_run(*records, **about)
        run.folder, run.exit = str(tmp_path / "elsewhere"), exit
        store.append(run)
        return run

    return add


@pytest.fixture
def open_report(browser, store, tmp_path):
    """Also holds the page to no script error and no request but its own."""
    context, trouble = browser.new_context(offline=True, permissions=CLIPBOARD, timezone_id="UTC"), []
    path = tmp_path / "report.html"

    def open_it(width=1280, written=False):
        if not written:
            path.write_bytes(render(store, store.runs(), lambda device: Roofs(400.0, 20.0, 1.8e9)))
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("request", lambda request: request.url != path.as_uri() and trouble.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_function("() => !document.querySelector('.frame:empty')")
        return page

    yield open_it
    context.close()
    assert not trouble


def trials(count):
    """TILE sets the time, and NOISE does nothing."""
    rng = random.Random(0)
    for number in range(count):
        config = {"TILE": rng.choice([8, 16, 32]), "NOISE": rng.randrange(4), "N": number // 4}
        us = 3200 / config["TILE"] * rng.uniform(1, 1.1)
        yield Record("trial", "Conv", "tiled", "big", "pass", config=config, us=us, plan=f"// tile {number % 600}")


def column(page, section, index):
    return page.locator(f"#{section} tbody td:nth-child({index})").all_inner_texts()


def test_every_part_shows_its_records(open_report, add_run):
    wrong = ErrorMap("y", (2, 3), ((0.0, 0.0, 1.0), (0.0, 0.0, 0.5)))
    failure = Record("test", "Relu", HOSTILE, HOSTILE, "fail", message=HOSTILE, error_map=wrong, plan=HOSTILE)
    add_run([Record("test", "Add", "plain", "c", "pass"), failure], name=HOSTILE)
    add_run([Record("test", "Relu", "plain", "c", "pass")], device=HOSTILE)
    add_run(list(trials(40)), "tune")
    for us in (300.0, 100.0):
        add_run([Record("bench", "Conv", "tiled", "big", "pass", us=us, flops=2e7, nbytes=10**5)], "bench")
    add_run(
        [Record("layer", "Conv", "k", f"c{n}", "pass", "captured", us=n * 5.0, source=f"conv{n}") for n in (1, 2)],
        "run",
    )
    page = open_report()

    assert [column(page, "verdicts", index) for index in (1, 2, 3)] == [
        ["Relu", "Add"],
        ["✕ 1 of 1 fail", "✓ 1 pass"],
        ["✓ 1 pass", ""],
    ]
    assert page.locator("#failures rect").evaluate_all("all => all.map(r => Math.floor(r.x.baseVal.value))") == [2, 2]
    assert column(page, "layers", 2) == ["10 µs", "5 µs"]
    # Three of the 40 trials repeat a configuration.
    assert page.locator("#progress circle").count() == 37 and page.locator("#trend circle").count() == 2
    assert " ".join(page.locator("#tunables .bar").first.inner_text().split()) == "TILE best on average: 32 100%"
    assert column(page, "history", 1)[-1] == f"1 {HOSTILE}"

    page.click("#verdicts .badge.fail")
    assert column(page, "results", 1) == ["1.2"]
    page.click("#results tbody tr")
    assert page.inner_text("#detail pre").endswith(HOSTILE)
    page.locator("#detail .command button").first.click()
    page.wait_for_selector("#detail >> text=Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "kreg replay 1.2"
    assert page.locator("img").count() == 0 and page.evaluate("window.hacked") is None


def test_a_hundred_thousand_trials_sort_and_filter_in_a_small_page(open_report, add_run):
    records = list(trials(100_000))
    add_run(records, "tune")
    page = open_report()
    assert page.evaluate("document.querySelectorAll('*').length") < 10_000
    page.fill("#results input", "TILE=16 noise=3")
    wanted = [record for record in records if (record.config["TILE"], record.config["NOISE"]) == (16, 3)]
    assert f"of {len(wanted):,}" in page.inner_text("#results .controls")
    page.click("#results th >> text=Time")
    page.click("#results th >> text=Time")
    assert column(page, "results", 9)[0] == f"{max(record.us for record in wanted):.0f} µs"
    page.fill("#results input", "1.99999")
    page.click("#results tbody tr")
    assert page.inner_text("#detail pre").endswith(f"// tile {99_998 % 600}")


def failures_shown(page):
    return int(page.locator("#summary .tile b").nth(1).inner_text())


def test_a_failure_stands_until_its_kernel_is_put_right(kreg, project, open_report):
    def test(*flags, status=0):
        kreg("test", "Relu", "--kernel", "mine", *flags, status=status)

    wrong = ("--set", "WG=64", "--set", "WRONG=1", "--set", "rows=3", "--set", "columns=50")
    test(*wrong, status=1)
    test("--set", "WG=64", "--set", "WRONG=0", "--set", "rows=3", "--set", "columns=50")
    test(*wrong, "--atol", "100")
    page = open_report()
    assert failures_shown(page) == 1 and "The kernel has not changed" in page.inner_text("#failures")

    source = Path("relu.cl")
    source.write_text(source.read_text().replace("WRONG ? x[i] :", ""))
    page = open_report()
    assert failures_shown(page) == 1 and "has been edited" in page.inner_text("#failures")
    test(*wrong)
    assert failures_shown(open_report()) == 0


def test_a_whole_test_ends_only_the_failures_of_a_kernel_that_has_changed(kreg, project, open_report, add_run):
    project("1.0f")
    kreg("bench", "Relu", "--kernel", "mine", "--set", "rows=3", "--set", "columns=50", status=1)
    device = Records().run("last").device
    whole = add_run([Record("test", "Relu", "mine", "other", "pass")], options={"precision": "fp32"})
    Records().append(replace(whole, device=device))
    assert failures_shown(open_report()) == 1
    project("0.0f")
    assert failures_shown(open_report()) == 0


def test_what_the_registry_no_longer_has_is_not_red(kreg, project, open_report, store):
    Path("rows.csv").write_text("rows,columns\n3,50\n")
    kreg("tune", "Relu", "--kernel", "mine", "--shapes", "rows.csv")
    entry, runs = Path("registry.toml").read_text(), [(run, store.records(run)) for run in store.runs()]
    assert list(standing(store, runs).failures.values()) == ["unchanged"] * 2
    for old, new in (("WG <= 128", "WRONG == 0"), ("[0, 1]", "[0]"), (".mine]", ".renamed]")):
        Path("registry.toml").write_text(entry.replace(old, new))
        assert list(standing(store, runs).failures.values()) == ["gone"] * 2
    page = open_report()
    assert failures_shown(page) == 0 and page.locator("#verdicts .fail").count() == 0
    assert "Not counted: 2 failures" in page.inner_text("#failures")


@pytest.mark.parametrize("narrowing", [{"keyword": "b"}, {"shapes": "t.csv"}, {"settings": {"M": ["1"]}}, {"atol": 9}])
def test_without_the_registry_only_a_whole_test_ends_a_failure(add_run, store, narrowing):
    def failures(case, status, **about):
        add_run([Record("test", "Op", "k", case, status)], **about)
        return standing(store, [(run, store.records(run)) for run in store.runs()]).failures

    assert failures("a", "fail") == failures("b", "pass", options=narrowing) == {"1.1": "unknown"}
    assert failures("a", "skip", options={"seed": 1}, exit=2) == failures("a", "pass", device="Other") != {}
    assert failures("c", "pass") == {}


def test_a_failed_layer_stands_until_it_is_checked_again(open_report, add_run):
    def layer(status):
        return [Record("layer", "Conv", "k", "c", status, "captured", us=5.0, source="stem", plan="same")]

    add_run(layer("fail"), "run", options={"check": True}, exit=1)
    add_run(layer("pass"), "run", options={"profile": True})
    add_run([], "run", options={"path": "other.pack"}, exit=1)
    page = open_report()
    assert failures_shown(page) == 2 and page.locator("#summary .good").count() == 0
    assert "run 3 failed without recording where" in page.inner_text("#failures")
    add_run(layer("pass"), "run", options={"check": True})
    assert failures_shown(open_report()) == 1


def test_tuning_shows_the_winner_and_only_its_own_source(open_report, add_run):
    def result(kind, group, us, source, **more):
        return Record(kind, "Conv", "tiled", "big", "pass", config={"WG": group}, us=us, plan=source, **more)

    add_run([result("trial", 8, 1.0, "old 8"), result("trial", 16, 2.0, "old 16")], "tune")
    lucky, steady = result("trial", 32, 40.0, "new 32"), result("trial", 64, 45.0, "new 64")
    add_run([lucky, steady, result("winner", 64, 50.0, "new 64", default_us=100.0)], "tune")
    page = open_report()
    assert (
        page.inner_text("#progress .answer") == "Winner: tiled WG=64, 50 µs. Untuned: 100 µs, so the speed-up is 2.00x."
    )
    assert page.locator("#progress circle").count() == 2
    assert page.locator("#winners td").all_inner_texts()[1:6] == ["100 µs", "50 µs", "2.00x", "tiled WG=64", "2"]


def layers():
    """Under roofs of 400 GFLOP/s and 20 GB/s."""
    about = {"stem": (10.0, 2e6, 10**4), "block/relu": (100.0, 1e5, 5 * 10**5), "head/reshape": (1.0, None, 10**3)}
    return [
        Record("layer", "Op", "k", f"case{us}", "pass", "captured", us=us, flops=flops, nbytes=nbytes, source=name)
        for name, (us, flops, nbytes) in about.items()
    ]


def test_a_profile_says_what_is_slowest_and_how_far_from_the_roof(open_report, add_run):
    add_run(layers(), "run")
    add_run([Record("bench", "Op", "k", "case10.0", "pass", us=7.0, flops=1e6, nbytes=10)], "bench")
    page = open_report()
    assert page.locator("#roofline circle").count() == 1
    page.select_option("#profile select", index=1)
    assert "block/relu, takes 90% of that, and reaches 25% of the bandwidth roof" in page.inner_text("#profile .answer")
    assert [column(page, "layers", index) for index in (1, 4, 5, 6)] == [
        ["block/relu", "stem", "head/reshape"],
        ["25% of bandwidth", "50% of compute", "5% of bandwidth"],
        ["1", "200", ""],
        ["5", "1", "1"],
    ]
    page.click("#layers th >> text=Share of roof")
    assert column(page, "layers", 1) == ["head/reshape", "block/relu", "stem"]
    page.wait_for_function("() => document.querySelectorAll('#roofline circle').length == 2")
    assert "measured on 2027-01-15 08:00" in page.inner_text("#roofline")


def test_counters_are_columns_of_the_profile_and_facts_of_a_result(open_report, add_run):
    counted = Record("bench", "Op", "k", "a", "pass", us=7.0, counters={"cycles": 1_234_567.0, HOSTILE: 2.0})
    add_run([counted, Record("bench", "Op", "k", "b", "pass", us=3.0)], "bench")
    page = open_report()
    assert page.locator("#layers th").all_inner_texts()[7:9] == ["cycles", HOSTILE]
    assert column(page, "layers", 8) == ["1.23M", ""]
    page.click("#layers tbody tr")
    assert "cycles\n1,234,567" in page.inner_text("#detail dl")


def test_named_runs_are_compared_as_by_the_command(kreg, open_report, add_run, tmp_path):
    def bench(name, *results):
        cases = zip("abcde", results, strict=True)
        add_run(
            [Record("bench", "Op", "k", c, "pass" if us else "crash", us=us, plan=plan) for c, (us, plan) in cases],
            "bench",
            name=name,
        )

    bench("after", (30.0, "new"), (5.0, "new"), (10.2, "same"), (None, "new"), (10.1, "same"))
    bench("before", (10.0, "old"), (10.0, "old"), (10.0, "same"), (10.0, "old"), (10.0, "same"))
    kreg("report", "before", "after", "-o", tmp_path / "report.html")
    page = open_report(written=True)
    changes = [change["change"] for change in kreg("compare", "before", "after", "--json", status=1).json["changes"]]
    assert column(page, "comparison", 1) == [*changes, "within noise", "within noise"]
    assert page.locator("#comparison .badge.fail").all_inner_texts() == ["broke", "slower"]
    assert column(page, "comparison", 2) == ["", "3.00x (noise 10%)", "0.50x (noise 10%)", "1.02x", "1.01x"]


def test_the_filter_finds_runs_layers_and_every_kind_of_failure(open_report, add_run):
    statuses = ("pass", "fail", "crash", "timeout", "build-error", "skip")
    add_run([Record("test", "Op", "k", f"c{number}", status) for number, status in enumerate(statuses)], name="failing")
    add_run(layers(), "run", name="Nightly")
    page = open_report()
    wanted = {"fail": ["1.5", "1.4", "1.3", "1.2"], "crash": ["1.3"], "nightly": ["2.3", "2.2", "2.1"], "stem": ["2.1"]}
    for typed, ids in wanted.items():
        page.fill("#results input", typed)
        assert column(page, "results", 1) == ids


def test_a_phone_shows_several_devices_legibly(open_report, add_run):
    wrong, message = ErrorMap("y", (2, 3), ((0.0, 0.0, 1.0), (0.0, 0.0, 0.5))), "wrong values: " + "y differs " * 20
    for number in range(5):
        failure = Record("test", "DepthwiseConv2dNative", "k", "x=1x2" * 9, "fail", message=message, error_map=wrong)
        add_run([failure], device=f"A board with a long name, number {number}")
    add_run(layers(), "run"), add_run(list(trials(40)), "tune")
    page = open_report(width=390)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    heights = page.locator(".chart text[y]").evaluate_all("all => all.map(text => text.getBoundingClientRect().height)")
    assert min(heights) >= 12
    assert page.locator("#failures p.scroll").bounding_box()["width"] > 300
    page.locator("#verdicts .badge").last.click()
    page.click("#results tbody tr")
    assert min(part.bounding_box()["width"] for part in page.locator("#detail dd").all()) > 300
    assert "number 4" in page.inner_text("#detail dl")


@pytest.mark.parametrize(
    ("stop", "second"), [("#results tbody tr", "stem"), ("#layers tbody tr", "head"), ("#roofline circle", "block")]
)
def test_the_keyboard_opens_and_closes_every_result(open_report, add_run, stop, second):
    add_run(layers(), "run")
    page = open_report()
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.locator(f"{stop}:focus").count():
            break
    for key in ("End", "Home", "ArrowDown", "ArrowDown", *["ArrowLeft"] * ("circle" in stop), "Enter"):
        page.keyboard.press(key)
    assert second in page.inner_text("#detail[open] dd")
    page.keyboard.press("Enter")
    assert page.locator("#detail[open]").count() == 0 and page.locator(f"{stop}:focus").count() == 1


def test_the_command_writes_one_file(kreg, add_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "no run is recorded" in kreg("report", status=2).error
    add_run([Record("test", "First", "k", "c", "pass")]), add_run([Record("test", "Second", "k", "c", "pass")])
    kreg("report"), kreg("report", 2, "-o", "out/second.html")
    assert '"values":["First","Second"]' in (tmp_path / "kreg-report.html").read_text()
    assert '"values":["Second"]' in (tmp_path / "out/second.html").read_text()


def test_the_server_gives_the_page_and_nothing_else():
    with PageServer("127.0.0.1", 0, lambda: b"the page") as server:
        port = server.server_address[1]

        def get(path, **headers):
            threading.Thread(target=server.handle_request).start()
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read()

        assert get("/") == (200, b"the page")
        assert get("/registry.toml")[0] == 404
        assert get("/", Host="elsewhere.invalid")[0] == 403
        with pytest.raises(KregError, match="give another --host or --port"):
            PageServer("127.0.0.1", port, bytes)


def test_limits_are_measured_once(home, device):
    assert stored_limits(device) is None
    limits = device_limits(device)
    assert 0 < limits.gflops < 1e6 and 0 < limits.gbps < 1e5
    assert stored_limits(device) == device_limits(device) == limits
