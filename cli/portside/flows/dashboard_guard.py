"""Who may use the dashboard. Every user of the host reaches its port, and so does every page in their browsers."""

import hmac
import html
import re
import secrets

from aiohttp import web

_PARAMETER = "portside"
# A page of ours, not a redirect: after a click on another site, a redirect would arrive without a Strict cookie.
_ONWARD = '<!doctype html><title>Portside</title><meta http-equiv="refresh" content="0; url={}">\n'


def notice(status: int, text: str) -> web.Response:
    return web.Response(status=status, text=f"{text}\n", headers={"Cache-Control": "no-store"})


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


class Guard:
    def __init__(self, label: str, entrance: str) -> None:
        # Browsers send a host's cookies to all of its ports, so the link has a host name that no one else knows.
        self._name = f"{label}.localhost"
        # Any port will do, since a tunnel may begin at another.
        self._hosts = re.compile(rf"(?:{re.escape(self._name)}|localhost|127\.0\.0\.1|\[::1\])(?::([0-9]{{1,5}}))?")
        self._entrance = entrance
        self._token, self._session = secrets.token_urlsafe(24), secrets.token_urlsafe(24)

    def link(self, port: int) -> str:
        return f"http://{self._name}:{port}/?{_PARAMETER}={self._token}"

    def intercept(self, request: web.BaseRequest) -> web.Response | None:
        """Portside's own answer, or None for a request that may go on to the agent."""
        host = self._hosts.fullmatch(request.headers.get("Host", ""))
        if host is None:
            return notice(403, "This is not the dashboard's address. Open the link that `portside dashboard` printed.")
        cookie = f"portside-{host[1] or 80}"
        if _PARAMETER in request.query:
            if not _same(request.query[_PARAMETER], self._token):
                return notice(401, "This link is cut short or out of date. `portside dashboard` prints a new one.")
            return self._welcome(cookie)
        # Not `request.cookies`: another program's odd cookie, or one of the same name, would hide ours.
        held = (pair.strip().partition("=") for pair in request.headers.get("Cookie", "").split(";"))
        if not any(name == cookie and _same(value, self._session) for name, _, value in held):
            return notice(401, "Open the link that `portside dashboard` printed.")
        # SameSite does not tell ports apart. These do.
        origin = f"http://{host[0]}"
        started_here = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        if request.headers.get("Origin", origin) != origin or not started_here:
            return notice(403, "Another page may not use the dashboard. Open the link that Portside printed.")
        if "Service-Worker" in request.headers:
            return notice(403, "A service worker would outlive the dashboard, and read its next link.")
        return None

    def _welcome(self, cookie: str) -> web.Response:
        response = web.Response(
            text=_ONWARD.format(html.escape(self._entrance)),
            content_type="text/html",
            headers={"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Frame-Options": "DENY"},
        )
        response.set_cookie(cookie, self._session, httponly=True, samesite="Strict")
        return response
