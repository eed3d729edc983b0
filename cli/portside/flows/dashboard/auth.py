"""Decides who may use the dashboard. Every user of the host can reach its port, as can any page in their browsers."""

import hmac
import html
import re
import secrets

from aiohttp import web

_TOKEN_PARAMETER = "portside"
_OPEN_LINK = "Open the link that `portside dashboard` printed."
# A page, not an HTTP redirect: after a click on another site, a redirect would arrive without a Strict cookie.
_REDIRECT_PAGE = '<!doctype html><title>Portside</title><meta http-equiv="refresh" content="0; url={}">\n'


def text_response(status: int, text: str) -> web.Response:
    return web.Response(status=status, text=f"{text}\n", headers={"Cache-Control": "no-store"})


def _matches_secret(candidate: str, secret: str) -> bool:
    return hmac.compare_digest(candidate.encode(errors="replace"), secret.encode())


class DashboardAuth:
    def __init__(self, label: str, login_path: str) -> None:
        # Browsers send a host's cookies to all of its ports, so the link has a host name that no one else knows.
        self._hostname = f"{label}.localhost"
        # Any port will do, since a tunnel may begin at another.
        self._hosts = re.compile(rf"(?:{re.escape(self._hostname)}|localhost|127\.0\.0\.1|\[::1\])(?::([0-9]{{1,5}}))?")
        self._login_path = login_path
        self._token, self._session = secrets.token_urlsafe(24), secrets.token_urlsafe(24)

    def build_link(self, port: int) -> str:
        return f"http://{self._hostname}:{port}/?{_TOKEN_PARAMETER}={self._token}"

    def intercept(self, request: web.BaseRequest) -> web.Response | None:
        """Return a refusal or the login page, or None if the request may go on to the agent."""
        host = self._hosts.fullmatch(request.headers.get("Host", ""))
        if host is None:
            return text_response(403, f"This is not the dashboard's address. {_OPEN_LINK}")
        cookie = f"portside-{host[1] or 80}"
        if _TOKEN_PARAMETER in request.query:
            if _matches_secret(request.query[_TOKEN_PARAMETER], self._token):
                return self._log_in(cookie)
            return text_response(401, "This link is cut short or out of date. `portside dashboard` prints a new one.")
        # In `request.cookies`, another program's malformed cookie, or one of the same name, would hide ours.
        cookies = (pair.strip().partition("=") for pair in request.headers.get("Cookie", "").split(";"))
        if not any(name == cookie and _matches_secret(value, self._session) for name, _, value in cookies):
            return text_response(401, _OPEN_LINK)
        # SameSite ignores the port, so check Origin and Sec-Fetch-Site too.
        origin = f"http://{host[0]}"
        same_origin = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        if request.headers.get("Origin", origin) != origin or not same_origin:
            return text_response(403, "Another page may not use the dashboard. Open the link that Portside printed.")
        if "Service-Worker" in request.headers:
            return text_response(403, "A service worker would outlive the dashboard, and read its next link.")
        return None

    def _log_in(self, cookie: str) -> web.Response:
        response = web.Response(
            text=_REDIRECT_PAGE.format(html.escape(self._login_path)),
            content_type="text/html",
            headers={"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Frame-Options": "DENY"},
        )
        response.set_cookie(cookie, self._session, httponly=True, samesite="Strict")
        return response
