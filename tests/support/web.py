"""Redis filled without Kafka, and Chromium, for the web page's tests and its benchmark."""

import os
import shutil
from collections import defaultdict
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

from fairtide.log.topics import DEFAULT_PREFIX, Topic
from fairtide.views.publisher import Publisher
from fairtide.views.store import Store
from fairtide.views.tabulator import TABLES, Tabulator

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
]


def fill_redis(log, url):
    """Write all of the log as `fairtide views` would."""
    tables, store = defaultdict(dict), Store(url, log.pool, DEFAULT_PREFIX)
    with closing(Tabulator(log, tables.__getitem__)) as tabulator, closing(store):
        while not tabulator.current:
            update = tabulator.advance(log.span(Topic.ROUNDS).end)
            for key in TABLES:
                merged = tables[key] | update.fields[key]
                tables[key] = {field: value for field, value in merged.items() if value}
        publisher = Publisher(store)
        publisher.claim()
        assert publisher.refill(tabulator.head(), tabulator.everything())


@contextmanager
def chromium():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _BROWSERS)), None)
    assert path, "Install Chromium (Debian: chromium), or set CHROMIUM to its or Chrome's path."
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=_QUIET)) as browser,
    ):
        yield browser
