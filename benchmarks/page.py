"""The size of the page for the 6,423-node speech model, and how soon it can be used.

`python -m benchmarks.page` plants a defect in the model, compares the two, and opens the page from
a file in headless Chromium. It is usable when it has loaded, has answered a key on its chart, and
has painted the answer. An empty page is timed beside it, and each counts its median of five. The
goals: under 5 MB, and usable within 2 seconds.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import onnx
from playwright.sync_api import sync_playwright

import onnx_assay as assay
from benchmarks.real_models import fetch
from onnx_assay.render import html_text

MOST_BYTES, MOST_SECONDS = 5e6, 2
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# By the page's own clock, which starts at the navigation and leaves out the driver's delays.
USE = """async () => {
    const reading = () => document.querySelector(".readout")?.textContent;
    const before = reading();
    document.querySelector(".chart")?.dispatchEvent(new KeyboardEvent("keydown", { key: "Home" }));
    await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
    return [performance.now() / 1000, reading() !== before];
}"""


def planted_report():
    path = fetch("speech")
    broken = onnx.load(path)
    leaky = [node for node in broken.graph.node if node.op_type == "LeakyRelu"]
    leaky[len(leaky) // 2].attribute[0].f *= 2
    # These scales silence the model's random operators.
    inputs = {"input": [list(range(1, 13))], "input_lengths": [12], "scales": [0, 1, 0]}
    return assay.compare(path, broken, inputs), len(broken.graph.node)


def seconds_to_use(browser, file):
    page = browser.new_page(offline=True)
    page.goto(file.as_uri())
    seconds, answered = page.evaluate(USE)
    assert answered or file.stem == "empty"
    page.close()
    return seconds


def main():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        sys.exit("This benchmark needs chromium on the PATH.")
    report, nodes = planted_report()
    (result,) = report.results
    assert result.verdict == "differs" and result.evidence.scores, result.message
    start = time.process_time()
    content = html_text(report).encode()
    writing = time.process_time() - start
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        files = Path(folder, "report.html"), Path(folder, "empty.html")
        files[0].write_bytes(content)
        files[1].write_text("<!doctype html><title>empty</title>")
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        rounds = [[seconds_to_use(browser, file) for file in files] for _ in range(5)]
    usable, empty = map(statistics.median, zip(*rounds, strict=True))
    print(f"{nodes:,} nodes, {result.evidence.judged:,} values judged")
    print(f"size    {len(content) / 1e6:.3f} MB, made in {writing:.2f} s of CPU")
    print(f"usable  {usable:.2f} s, which is {usable / empty:.1f} times an empty page")
    return int(len(content) >= MOST_BYTES or usable >= MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
