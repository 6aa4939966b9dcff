import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.harness import unavailable

# Every name but loopback fails to resolve, so neither the page nor the browser can reach out.
_OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.*", "--disable-quic", "--no-proxy-server"]


def program(name, *more_folders):
    """The program's path."""
    found = shutil.which(name, path=os.pathsep.join([*map(str, more_folders), os.environ["PATH"]]))
    if not found:
        unavailable(f"{name} is not installed")
    return found


@contextmanager
def browser_page(width=1280):
    chromium = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
        page = browser.new_page(viewport={"width": width, "height": 900})
        page.set_default_timeout(90_000)
        yield page
        browser.close()


def cells(page, within, name):
    """The texts of the table row that starts with this name."""
    rows = page.locator(f"{within} tbody tr").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
    )
    return next(row for row in rows if row[0] == name)


def is_readable_on_a_phone(page):
    """With everything unfolded, nothing scrolls sideways at 390 px and no chart's text is under 10 px."""
    page.set_viewport_size({"width": 390, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
    size = (
        "text => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b)"
    )
    smallest = page.evaluate(f"Math.min(...[...document.querySelectorAll('svg text')].map({size}))")
    return page.evaluate("document.documentElement.scrollWidth") <= 390 and smallest >= 10
