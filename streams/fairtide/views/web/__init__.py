"""The web page and its read-only JSON API. `docs/web.md` describes both."""

from fairtide.views.web.archive import Archive
from fairtide.views.web.server import serve_web

__all__ = ["Archive", "serve_web"]
