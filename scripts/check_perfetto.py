"""Opens exported traces in a local build of Perfetto's UI, in headless Chromium, and prints what its trace processor
read. It fails if that counted an error or a loss, or left a slice open. No GPU.

    python scripts/check_perfetto.py UI_FOLDER TRACE... [--screenshots FOLDER]
"""

import argparse
import json
import shutil
import sys
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from playwright.sync_api import sync_playwright

COUNTS = {
    "slices": "select count(*) from slice",
    "flows": "select count(*) from flow",
    "deepest": "select max(depth) from slice",
    "open": "select count(*) from slice where dur < 0",
    "errors": "select group_concat(name) from stats where severity in ('error', 'data_loss') and value > 0",
}
QUERY = """async (sql) => {
    const result = await window.app.trace.engine.query(`select cast((${sql}) as text) as answer`);
    return result.firstRow({answer: "str_null"}).answer;
}"""
EXPAND = "window.app.trace.workspace.flatTracks.slice(0, 200).forEach((track) => track.expand())"


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def check(browser, address, trace, screenshots):
    page = browser.new_page(viewport={"width": 1500, "height": 900})
    page.route(lambda url: not url.startswith((address, "blob:")), lambda route: route.abort())
    page.goto(address)
    started = time.monotonic()
    page.set_input_files("input.trace_file", trace)
    page.wait_for_function("() => window.app?.trace?.workspace.flatTracks.length > 1", timeout=300_000)
    found = {"trace": trace.name, "seconds": round(time.monotonic() - started, 1)}
    found |= {name: page.evaluate(QUERY, sql) for name, sql in COUNTS.items()}
    if screenshots:
        page.evaluate(f"() => {EXPAND}")
        page.keyboard.press("Escape")
        page.wait_for_timeout(2500)
        page.screenshot(path=screenshots / f"{trace.stem}.png")
    page.close()
    print(json.dumps(found), flush=True)
    return found["open"] == "0" and not found["errors"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ui", type=Path)
    parser.add_argument("traces", type=Path, nargs="+")
    parser.add_argument("--screenshots", type=Path)
    arguments = parser.parse_args()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=arguments.ui)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            address = f"http://127.0.0.1:{server.server_port}/"
            return not all([check(browser, address, trace, arguments.screenshots) for trace in arguments.traces])  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
