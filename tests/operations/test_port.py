"""A real worker's port, through HTTP and in a real browser."""

import asyncio
import json
import random
import re
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import TestClient as HttpClient
from aiohttp.test_utils import TestServer as HttpServer
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from lagwise.config.loading import config_from
from lagwise.dashboard.metrics import ABOUT, MAX_LABELLED_ARMS
from lagwise.dashboard.server import Dashboard
from lagwise.durations import wall_ms
from lagwise.publishing.publisher import NOTHING_LEARNT
from lagwise.web import Guard
from tests.deployment import PATIENCE_S, Deployment
from tests.operations.outside import address_of, get, tool

TOKEN = "a-token-for-this-test-only"
LOGIN = {"Authorization": f"Bearer {TOKEN}"}
MARKUP = '<img src=x onerror="document.title=1">'
ARMS = ["__proto__", MARKUP]
EXPERIMENTS = {
    "home": {
        "arms": ARMS,
        "window": "2s",
        "reward": "sum",
        "buckets": {"learning": 0.5, "random": 0.5},
    },
    "measured": {},
    "mail": {"arms": ARMS, "policy": "cascade-ucb", "options": {"max_messages": 2}},
    "offers": {
        "arms": ARMS,
        "policy": "ucb-list",
        "options": {"incentive": 1, "budget": 500, "expected_users": 1000},
    },
    "shelf": {"arms": [*ARMS, "c"], "policy": "cbarbar", "options": {"slate_size": 2}},
}
expect.set_options(timeout=PATIENCE_S * 1000)


def send_traffic(deployment):
    rng, start_ms = random.Random(0), wall_ms() - 30_000
    impressions = [
        {
            "id": number,
            "ts": start_ms + 10 * number,
            "experiment": "home",
            "arm": ARMS[number % 2],
            "bucket": rng.choice(["learning", "random"]),
        }
        for number in range(2000)
    ]
    conversions = [
        {"impression_id": each["id"], "ts": each["ts"] + rng.randrange(4000), "value": 5}
        for each in rng.sample(impressions, 800)
    ]
    junk = [{"id": f"j{n}", "ts": start_ms, "experiment": "measured", "arm": n} for n in range(200)]
    deployment.send("conversions", conversions)
    deployment.send("impressions", [*junk, *impressions, {"id": 1, "ts": 1, "experiment": MARKUP}])
    deployment.wait_until_read(2201, 800)
    deployment.wait_for(lambda report: "advice" in report["experiments"]["home"])


@pytest.fixture(scope="module")
def site(brokers, tmp_path_factory):
    directory, name = tmp_path_factory.mktemp("site"), f"test-{uuid.uuid4().hex[:12]}"
    (directory / "token").write_text(TOKEN)
    with Deployment(brokers, name, directory, {"experiments": EXPERIMENTS}) as deployment:
        worker = deployment.start_worker("--port", 0, "--token-file", directory / "token")
        deployment.wait_for(lambda report: report["pipeline"]["sources"])
        send_traffic(deployment)
        yield SimpleNamespace(deployment=deployment, worker=worker, url=address_of(worker))


@pytest.fixture
def page(site):
    """Logged in, on a phone in the dark. A script's error or a breach of the policy fails it."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tool("chromium"))
        page = browser.new_page(
            http_credentials={"username": "anyone", "password": TOKEN},
            viewport={"width": 375, "height": 800},
            color_scheme="dark",
        )
        problems = []
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        page.on("request", lambda sent: sent.url.startswith(site.url) or problems.append(sent.url))
        page.goto(site.url)
        expect(page.locator("#status")).to_have_text("Live")
        yield page
        assert not problems


def test_only_the_probes_need_no_token(site):
    assert [get(f"{site.url}/{path}")[0] for path in ("healthz", "readyz")] == [200, 200]
    for path in ("", "metrics", "api/state", "api/timeline", "api/rejects", "static/main.js"):
        assert get(f"{site.url}/{path}")[0] == 401
        assert get(f"{site.url}/{path}", **LOGIN)[0] == 200
    assert get(f"{site.url}/static/%2e%2e/server.py", **LOGIN)[0] in (403, 404)


def test_a_port_that_cannot_be_served_stops_the_worker(site, monkeypatch):
    monkeypatch.delenv("LAGWISE_TOKEN", raising=False)
    refused = site.deployment.command("run", "--port", 0, "--host", "0.0.0.0")
    assert refused.returncode == 2 and "needs a token" in refused.stderr
    taken = site.deployment.command("run", "--port", site.url.rpartition(":")[2])
    assert taken.returncode == 1 and "cannot listen" in taken.stderr


def test_metrics_agree_with_the_report_and_have_bounded_labels(site):
    families = text_string_to_metric_families(get(f"{site.url}/metrics", **LOGIN)[1])
    samples = [sample for family in families for sample in family.samples]

    def values(name, **labels):
        return [s.value for s in samples if s.name == name and s.labels.items() >= labels.items()]

    assert {sample.name for sample in samples} >= {f"lagwise_{name}" for name in ABOUT}
    assert all(sample.name.startswith("lagwise_") for sample in samples)
    late = site.deployment.report()["conversions"]["late"]
    assert values("lagwise_events", kind="conversions", verdict="late") == [late]
    assert values("lagwise_arm_impressions_total", experiment="home", arm=MARKUP) == [1000]
    measured = values("lagwise_arm_impressions_total", experiment="measured")
    assert (len(measured), sum(measured)) == (MAX_LABELLED_ARMS + 1, 200)


def test_the_manual_lists_every_metric():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    assert {f"lagwise_{name}" for name in ABOUT} <= set(re.findall(r"lagwise_\w+", manual))


def test_the_page_shows_every_kind_of_experiment_and_names_stay_text(page):
    expect(page.locator("#verdicts")).to_contain_text("2,200 accepted")
    for part in ("#arms", "#captures", "#traffic", "#rejects"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("#buckets")).to_contain_text("%")
    expect(page.locator("#worth canvas")).to_be_visible()
    for name, part, text in [
        ("measured", "#arms", "and 100 more"),
        ("mail", "#frequencies", "journeys"),
        ("offers", "#facts", "500 of 500"),
        ("shelf", "#facts", "best slate"),
    ]:
        page.select_option("#experiment", name)
        expect(page.locator(part)).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.reload()
    expect(page.locator("#facts")).to_contain_text("cbarbar")
    assert not page.locator("img").count() and page.title().startswith("lagwise")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 25)")


def test_the_slider_previews_another_window(page):
    def captured():
        cells = page.locator("#captures tr", has_text="all arms").locator("td").all_inner_texts()
        return [int(cell.removesuffix("%")) for cell in cells[1:]]

    # Delays are even over 4 s, and the window is 2 s.
    page.locator("#preview").fill("1")
    expect(page.locator("#apply")).to_contain_text("lagwise window set home 8s")
    assert captured() == [pytest.approx(50, abs=8), 100]
    page.locator("#preview").fill("0")
    assert captured()[1] < 15


def test_a_failing_fit_is_shown(page):
    def fail(route):
        state = route.fetch(headers={"Authorization": f"Bearer {TOKEN}"}).json()
        state["report"]["experiments"]["home"] |= NOTHING_LEARNT | {"error": MARKUP}
        route.fulfill(json=state)

    page.route("**/api/state", fail)
    expect(page.locator("#alerts")).to_contain_text(f"home cannot be fitted. {MARKUP}")
    expect(page.locator("#facts")).to_contain_text("Failing")
    page.unroute_all(behavior="wait")


def test_a_freeze_is_shown_and_logged_and_so_is_a_silent_worker(page, site):
    site.deployment.command("freeze", "home", "--note", MARKUP)
    expect(page.locator("#alerts")).to_contain_text("home is frozen")
    expect(page.locator("#history")).to_contain_text(MARKUP)
    lines = [json.loads(line) for line in site.worker.output().splitlines()]
    assert [line["change"]["note"] for line in lines if line["message"] == "home: frozen"] == [
        MARKUP
    ]
    page.context.set_offline(True)
    expect(page.locator("#status")).to_have_text("No answer")


def test_the_past_outlives_the_worker(site):
    def timeline(url):
        return json.loads(get(f"{url}/api/timeline?experiment=home", **LOGIN)[1])

    site.deployment.wait_for(lambda _: len(timeline(site.url)["stamps_ms"]) > 1)
    before = timeline(site.url)
    site.worker.terminate()
    site.worker.wait()
    stopped_ms = wall_ms()
    site.worker = site.deployment.start_worker(*site.worker.args[-4:])
    site.deployment.wait_for(lambda report: report["pipeline"]["stamp_ms"] > stopped_ms)
    site.url = address_of(site.worker)
    site.deployment.wait_for(lambda _: max([0, *timeline(site.url)["stamps_ms"]]) > stopped_ms)
    after = timeline(site.url)
    assert after["stamps_ms"][0] == before["stamps_ms"][0]
    totals = after["arms"][MARKUP]["impressions"]
    assert (totals[0], totals[-1]) == (0, 1000)


@pytest.mark.parametrize(
    ("ready", "problem", "statuses"),
    [(False, None, [200, 503]), (True, "cannot reach Kafka at secret:9092", [503, 503])],
)
def test_probes_of_a_worker_that_is_starting_or_stuck(ready, problem, statuses):
    watchdog = SimpleNamespace(problem=problem)
    worker = SimpleNamespace(config=config_from({}), ready=ready, watchdog=watchdog)

    async def probe():
        async with HttpClient(HttpServer(Dashboard(worker).app(Guard("127.0.0.1")))) as client:
            answers = [await client.get(path) for path in ("/healthz", "/readyz")]
            assert not any(["secret" in await answer.text() for answer in answers])
            assert "default-src 'none'" in answers[0].headers["Content-Security-Policy"]
            return [answer.status for answer in answers]

    assert asyncio.run(probe()) == statuses


def test_a_value_between_two_gaps_is_drawn(page):
    script = """async () => {
      const { Chart } = await import("/static/charts.js");
      document.body.appendChild(document.createElement("div")).id = "burst";
      const chart = new Chart("burst", String);
      chart.show([1, 2, 3], [{ label: "a", colour: "#ff0000", values: [null, 1, null] }]);
      await new Promise(requestAnimationFrame);
      const { ctx } = chart.plot;
      const { data } = ctx.getImageData(0, 0, ctx.canvas.width, ctx.canvas.height);
      return data.some((red, at) => at % 4 === 0 && red === 255 && data[at + 1] === 0);
    }"""
    assert page.evaluate(script)
