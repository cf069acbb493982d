"""The pages, as a user meets them in one `expt ui`, which is also the cluster's tracking server."""

import contextlib
import json
import re
import signal
from types import SimpleNamespace

import pytest
from selenium.webdriver.common.by import By

from expt.driver import publishing, state
from expt.tracking import pages
from tests.report.forms import page_of
from tests.schedulers.slurm.daemons import Cluster, logged_in, running
from tests.support import BOTH, FIRST, Shell, free_port, rank_of, result_of, trials_of, until
from tests.tracking.browser import (
    chromium,
    click,
    cut_off,
    in_view,
    level_with,
    link,
    rows,
    text_of,
)
from tests.tracking.sweeps import store_explanation, store_made_up
from tests.tracking.visitors import STRANGER, ask, tunnel

pytestmark = pytest.mark.sites

RATE = (r"workload.metric='rate: (\S+)'", "workload.unit=items/s", "measure.repeats=2")
CRASHED, TWO_WORKLOADS = "2020-01-01_00-00-00-aaaa", "2020-01-02_00-00-00-bbbb"
GRID = ("threading=omp1,omp2", "placement=shared,compact", "measure.repeats=3")
RATES = ([99.6070419, 99.1, 100.2], [49.5, 50, 50.5], [99.3, 99.9, 99.0], [500, None, 500])
RANKED = [
    ["threading=omp1 placement=shared", "99.6 matmuls/s", "best"],
    ["threading=omp2 placement=shared", "99.4 matmuls/s", "tied"],
    ["threading=omp1 placement=compact", "50 matmuls/s", "slower"],
    ["threading=omp2 placement=compact", "500 matmuls/s", "failed"],
]


def ranks_of(trial):
    return [rank_of(0, "0"), rank_of(1, "1")] if trial.index < 2 else [rank_of(0, "0-1")]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        with chromium(tmp_path_factory.mktemp("profile")) as driver:
            yield driver


@pytest.fixture(scope="module")
def ui(browser, module_shell):
    """Two made-up sweeps and a real one, with what `expt ui` printed of them."""
    shell, outputs, port = module_shell, module_shell.path / "outputs", free_port()
    crashed = store_made_up(outputs, CRASHED, GRID, lambda trial: RATES[trial.index], ranks_of)
    store_explanation(crashed, {0: 9.0, 1: 19.0})
    result = state.result_of(crashed)
    publishing.write_page(crashed, result, publishing.drawer(result))
    workloads = ("workload=matmul,stream", "measure.repeats=2")
    store_made_up(outputs, TWO_WORKLOADS, workloads, lambda trial: [7.0 + trial.index] * 2)
    shell.run(*RATE, "placement.cpus_per_rank=1,2", "--", "sh", "-c", "echo rate: $(nproc)234.5")
    process, said = shell.start("ui", "--port", port, whole=True), ""
    while pages.HINT not in said:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        said += line
    token = re.search(r"token=([\w-]+)", said)[1]
    uri = f"http://127.0.0.1:{port}"
    yield SimpleNamespace(said=said, uri=uri, port=port, token=token, outputs=outputs)
    process.send_signal(signal.SIGINT)
    shell.wait(process, status=130)
    assert not shell.processes()


def links(said, containing):
    return re.findall(rf"http://\S*{containing}\S*", said)


def shows(browser, expected):
    """Wait until the table's rows begin with these cells, whole and in view."""

    def cells():
        return [row[: len(expected[0])] for row in rows(browser)]

    with contextlib.suppress(AssertionError):
        until(lambda: cells() == expected)
    assert cells() == expected


def open_sweeps_run(browser, ui, sweep):
    browser.get(links(ui.said, "expt-sweeps")[-1])
    browser.get(link(browser, sweep))
    until(lambda: "Apply it" in text_of(browser))


def test_the_first_link_shows_figures_and_two_trials_compare_by_them(ui, browser):
    browser.get(links(ui.said, "")[0])
    names = [f"placement.cpus_per_rank={cpus}" for cpus in (2, 1)]
    shows(browser, [[names[0], "2,234 items/s", "best"], [names[1], "1,234 items/s", "slower"]])
    for name in names:
        click(browser, f"//div[@role='row'][contains(., '{name}')]//input[@type='checkbox']")
    click(browser, "//button[normalize-space()='Compare']")
    until(lambda: "affinity.observed" in text_of(browser) and "throughput" in text_of(browser))

    metrics = "//div[@role='rowgroup']/div"
    first = level_with(browser, f"({metrics}[a])[1]", metrics)
    assert first == ["1234.5", "2234.5", "Mean throughput"]
    assert level_with(browser, "//th[.='affinity.observed']", "//td") == sorted([FIRST, BOTH])


def test_a_printed_link_opens_through_a_tunnel_in_a_browser_with_no_cookie(ui, browser):
    browser.execute_cdp_cmd("Network.clearBrowserCookies", {})
    with tunnel(ui.port) as port:
        browser.get(links(ui.said, CRASHED)[0].replace(f":{ui.port}/", f":{port}/"))
        shows(browser, RANKED)


def test_another_user_with_the_token_can_neither_read_nor_change_the_store(ui):
    api, key = f"{ui.uri}/api/2.0/mlflow", f"Authorization: Bearer {ui.token}"

    def runs():
        return json.loads(ask(f"{api}/runs/search", key, body={"experiment_ids": ["1"]})[1])["runs"]

    before = runs()
    run = {"run_id": before[0]["info"]["run_id"]}
    artifact = f"{api}-artifacts/artifacts/planted.txt"
    requests = [
        (artifact, {"method": "PUT", "body": "text"}),
        (artifact, {}),
        (f"{api}/runs/log-metric", {"body": run | {"key": "planted", "value": 1, "timestamp": 1}}),
        (f"{api}/runs/delete", {"body": run}),
    ]
    assert [ask(url, key, user=STRANGER, **rest)[0] for url, rest in requests] == [403] * 4
    assert runs() == before and not list(ui.outputs.rglob("planted.txt"))
    assert [ask(url, key, **rest)[0] for url, rest in requests] == [200] * 4
    assert ask(f"{api}/runs/restore", key, body=run)[0] == 200
    assert ui.token not in (ui.outputs / "mlflow-ui.log").read_text()


def test_trials_stand_in_the_reports_order_and_stay_after_a_reload_or_a_step_back(ui, browser):
    browser.get(links(ui.said, CRASHED)[0])
    shows(browser, RANKED)
    browser.refresh()
    shows(browser, RANKED)
    click(browser, f"//a[.='{RANKED[1][0]}']")
    until(lambda: "99.4 matmuls/s, tied" in text_of(browser))
    browser.back()
    shows(browser, RANKED)


def test_a_table_without_its_columns_has_a_link_that_brings_them_back(ui, browser):
    browser.get(links(ui.said, CRASHED)[0].partition("?viewState")[0] + "?orderByAsc=true")
    in_description = f"//a[.='{CRASHED}'][contains(@href, 'viewStateShareKey')]"
    browser.get(
        until(lambda: browser.find_elements(By.XPATH, in_description))[0].get_attribute("href")
    )
    shows(browser, RANKED)


def test_each_workload_of_a_sweep_has_a_link(ui, browser):
    matmul, stream = links(ui.said, TWO_WORKLOADS)
    browser.get(matmul)
    shows(browser, [["workload=matmul", "7 matmuls/s"]])
    browser.get(stream)
    shows(browser, [["workload=stream", "8 GB/s"]])


def test_every_workloads_sweeps_are_found_from_the_page_that_mlflow_opens_on(ui, browser):
    browser.get(links(ui.said, CRASHED)[0].partition("/runs")[0])
    browser.get(link(browser, "All sweeps"))
    until(lambda: [len(row) > 1 for row in rows(browser)] == [True] * 3)
    outcomes = {row[0]: row[1] for row in rows(browser)}
    assert outcomes[CRASHED] == "1.99 times as fast; 1 trial failed"
    assert outcomes[TWO_WORKLOADS] == "7 matmuls/s"
    assert " ".join(GRID) in text_of(browser)


def test_the_report_is_whole_as_a_file_and_in_mlflows_narrowest_frame(ui, browser):
    open_sweeps_run(browser, ui, CRASHED)
    browser.get(link(browser, "Report"))
    frame = until(lambda: browser.find_elements(By.CSS_SELECTOR, "iframe.mlflow-html-iframe"))[0]
    assert frame.size["width"] < 600
    browser.switch_to.frame(frame)
    until(lambda: "Environment" in text_of(browser))
    assert cut_off(browser) == []
    browser.switch_to.default_content()

    browser.get((ui.outputs / CRASHED / "report.html").as_uri())
    assert cut_off(browser) == []
    assert in_view(browser, "p")[0][0].startswith("Use threading=omp1 placement=shared: 99.6")
    assert all(x in text_of(browser) for x in ("r0: 0; r1: 1", "r0: 0-1", "A red bar is a trial"))


def test_a_report_of_many_keys_trials_and_ranks_is_whole_at_any_width(browser, tmp_path):
    keys = [f"+vars.a_setting_with_a_long_name_{n}=first_value,second" for n in range(4)]
    ranks = [rank_of(n, f"{8 * n}-{8 * n + 7},{128 + 8 * n}-{135 + 8 * n}") for n in range(16)]
    result = result_of(trials_of(*keys, *GRID[:1]), lambda x: [1e6 + x.index, 2e6], ranks=ranks)
    (tmp_path / "report.html").write_text(page_of(result))
    browser.get((tmp_path / "report.html").as_uri())
    for width in (520, 660, 810, 960, 1110, 1280):
        browser.set_window_size(width, 1000)
        assert cut_off(browser) == []


def test_the_sweeps_own_run_opens_with_the_conclusion_and_links(ui, browser):
    open_sweeps_run(browser, ui, CRASHED)
    click(browser, "//button[@aria-label='Close']")  # the Assistant, as the hint says

    def sees(*wanted):
        texts = [text for line in in_view(browser, "p, pre") for text in line]
        return all(any(part in text for text in texts) for part in wanted)

    until(lambda: sees("Report", "Trials", "1 warning below", "99.6 matmuls/s, 1.99 times as fast"))
    click(browser, "//*[text()='Show more']")
    until(lambda: sees("10 are in MatMul", f"expt exec {CRASHED} --", "1 trial failed (#4)"))
    browser.get(link(browser, "Trials"))
    shows(browser, RANKED)


def test_a_sweep_on_two_slurm_nodes_prints_its_link_on_the_tracking_server(ui, browser, tmp_path):
    nodes = ("launcher=slurm", "placement.nodes=2", "placement.ranks=1", "workload.reduce=sum")
    sweep = (*RATE, *nodes, "+vars.n=1,3")
    tracking = (f"tracking.uri={ui.uri}", "tracking.experiment=cluster")
    with running(Cluster) as cluster, Shell(tmp_path) as shell, logged_in(cluster, shell):
        shell.env |= {"no_proxy": "127.0.0.1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "120"}
        shell.env["MLFLOW_TRACKING_TOKEN"] = ui.token
        done = shell.run(*sweep, *tracking, "--", "echo", "rate: ${vars.n}00.5", whole=True)
    assert done.stdout.startswith("Use vars.n=3: 601 items/s, 2.99 times as fast")
    browser.get(links(ui.said, "")[0])  # a sweep's own link has no token
    browser.get(links(done.stderr, "viewStateShareKey")[0])
    shows(browser, [["vars.n=3", "601 items/s", "best"], ["vars.n=1", "201 items/s", "slower"]])
    browser.get(link(browser, "vars.n=3"))
    browser.get(link(browser, "Report"))
    frame = until(lambda: browser.find_elements(By.CSS_SELECTOR, "iframe.mlflow-html-iframe"))[0]
    browser.switch_to.frame(frame)
    until(lambda: re.search(r"r0 on n1: \S+; r1 on n2: ", text_of(browser)))
    assert cut_off(browser) == []
