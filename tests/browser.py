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
