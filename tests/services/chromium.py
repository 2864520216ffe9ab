"""The machine's own Chromium, driven by Playwright."""

from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

from tests.services.processes import find_program

# Left to itself, Chromium calls its maker's servers at every start.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    """Yield a headless Playwright Browser. It holds this thread's event loop, so `asyncio.run` fails meanwhile."""
    path = find_program("chromium", "chromium")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=FLAGS)) as browser,
    ):
        yield browser
