import http.client
import random
import shutil
import threading

import pytest

from kreg.core.errors import KregError
from kreg.core.trial import ErrorMap
from kreg.records.limits import Limits, device_limits, stored_limits
from kreg.report.data import current_verdicts
from kreg.report.page import render
from kreg.report.server import PageServer
from kreg.store.records import Record

HOSTILE = '</script><img src=x onerror="window.hacked=1"><!-- $script'


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def open_report(browser, store, tmp_path):
    """Also holds the page to no script error and no request but its own."""
    context, trouble = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"]), []
    path = tmp_path / "report.html"

    def open_it():
        path.write_bytes(render(store, store.runs(), lambda device: Limits(400.0, 20.0)))
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("request", lambda request: request.url != path.as_uri() and trouble.append(request.url))
        page.goto(path.as_uri())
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

    assert [column(page, "verdicts", index) for index in (1, 3, 4)] == [
        ["Relu", "Add"],
        ["✕ 1 of 1 fail", "✓ 1 pass"],
        ["✓ 1 pass", ""],
    ]
    assert page.locator("#failures rect").evaluate_all("all => all.map(r => Math.floor(r.x.baseVal.value))") == [2, 2]
    assert "400 GFLOP/s, 20 GB/s" in page.inner_text("#roofline") and page.locator("#roofline circle").count() == 1
    assert page.locator("#layers .bar .number").all_inner_texts() == ["5 µs", "10 µs"]
    assert page.locator("#progress circle").count() == 40 and page.locator("#trend circle").count() == 2
    assert page.locator("#tunables .bar").first.inner_text().split() == [
        "TILEfastest",
        "on",
        "average",
        "at",
        "32",
        "100%",
    ]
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
    assert column(page, "results", 7)[0] == f"{max(record.us for record in wanted):.0f} µs"
    page.fill("#results input", "1.99999")
    page.click("#results tbody tr")
    assert page.inner_text("#detail pre").endswith(f"// tile {99_998 % 600}")


def test_a_narrow_rerun_hides_no_other_failure(add_run, store):
    def standing(records, **about):
        add_run([Record("test", "Op", "k", case, status) for case, status in records.items()], **about)
        return current_verdicts([(run, store.records(run)) for run in store.runs()])

    assert standing({"a": "fail", "b": "fail"}) == {"1.1", "1.2"}
    assert standing({"a": "pass"}, options={"keyword": "a"}) == {"2.1", "1.2"}
    assert standing({"c": "pass"}) == {"3.1"}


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
