import os
import re
import shutil
import signal

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support import BOTH, FIRST, free_port, need_programs, until

QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --window-size=1500,1400"
)
LEVEL_WITH = """
const [labels, cells] = [...arguments].map(xpath => {
    const found = document.evaluate(xpath, document, null, XPathResult.ORDERED_NODE_SNAPSHOT_TYPE);
    return Array.from({length: found.snapshotLength}, (_, n) => found.snapshotItem(n));
});
const y = element => element.getBoundingClientRect().y;
const level = cells.filter(cell => labels.length && y(cell) === y(labels[0]));
return level.map(cell => cell.textContent.trim());
"""


@pytest.fixture
def browser(tmp_path, monkeypatch):
    need_programs("chromium", "chromedriver")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)
    for flag in (*QUIET.split(), offline, f"--user-data-dir={tmp_path}/profile", *as_root):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def text_of(browser):
    return browser.execute_script("return document.body.innerText")


def click(browser, xpath):
    browser.execute_script(
        "arguments[0].click()", until(lambda: browser.find_elements(By.XPATH, xpath))[0]
    )


def level_with(browser, label, cells):
    """The cells beside a label, read in one script because the page shifts as it loads."""
    return sorted(until(lambda: browser.execute_script(LEVEL_WITH, label, cells)))


def test_a_user_finds_two_trials_in_the_ui_and_compares_them(shell, browser):
    sweep = (r"workload.metric='rate: (\S+)'", "placement.cpus_per_rank=1,2", "measure.repeats=2")
    shell.run(*sweep, "--", "sh", "-c", "echo rate: $(nproc)234.5")
    ui = shell.start("ui", "--port", free_port(), whole=True)
    browser.get(re.search(r"http://\S+", ui.stdout.readline())[0])

    until(lambda: "2234.5" in text_of(browser) and "affinity.verdict" in text_of(browser))
    for cpus in (1, 2):
        row = f"//div[@role='row'][contains(., 'placement.cpus_per_rank={cpus}')]"
        click(browser, f"{row}//input[@type='checkbox']")
    click(browser, "//button[normalize-space()='Compare']")
    until(lambda: "affinity.observed" in text_of(browser) and "throughput" in text_of(browser))

    throughputs = level_with(
        browser, "//div[a[text()='throughput']]", "//div[@role='rowgroup']/div"
    )
    assert throughputs == ["1234.5", "2234.5", "throughput"]
    assert level_with(browser, "//th[.='affinity.observed']", "//td") == sorted([FIRST, BOTH])

    browser.get((shell.folder().path / "report.html").as_uri())
    assert "2,234" in text_of(browser)
    ui.send_signal(signal.SIGINT)
    shell.wait(ui, status=130)
    assert not shell.processes()
