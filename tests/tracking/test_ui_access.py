"""Which requests get past the guard of `expt ui`. test_browser.py has MLflow behind it."""

import threading
from types import SimpleNamespace

import pytest
from werkzeug.serving import make_server

from expt.tracking.ui_access import OwnerOnly
from tests.tracking.visitors import STRANGER, ask, tunnel

TOKEN = "the-token"
COOKIE, BEARER = f"Cookie: a=b; expt-ui-the-={TOKEN}", f"Authorization: Bearer {TOKEN}"


@pytest.fixture
def server():
    seen = []

    def application(request, start_response):
        seen.append(request["REQUEST_METHOD"])
        start_response("200 OK", [])
        return [b"logs"]

    web = make_server("127.0.0.1", 0, OwnerOnly(application, TOKEN), threaded=True)
    threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
    yield SimpleNamespace(url=f"http://127.0.0.1:{web.port}/", port=web.port, seen=seen)
    web.shutdown()


def test_the_owner_gets_in_with_the_token_in_a_link_a_cookie_or_a_header(server):
    answers = ask(f"{server.url}?token={TOKEN}"), ask(server.url, COOKIE), ask(server.url, BEARER)
    assert answers == ((200, "logs"),) * 3


def test_the_owner_without_the_token_is_refused_and_told_what_to_open(server):
    for query in ("", "?token=", "?token=another", "?token=%C3%A9"):
        status, text = ask(server.url + query)
        assert status == 403 and "open a link that it printed" in text
    assert server.seen == []


def test_another_user_is_refused_even_with_the_token(server):
    for method in ("GET", "POST", "PUT", "DELETE"):
        link = f"{server.url}?token={TOKEN}"
        assert ask(link, COOKIE, BEARER, method=method, user=STRANGER)[0] == 403
    assert server.seen == []


def test_a_page_on_another_port_cannot_use_the_owners_cookie(server):
    for header in ("Origin: http://127.0.0.1:1", "Sec-Fetch-Site: same-site"):
        assert ask(server.url, COOKIE, header, method="POST")[0] == 403
    assert server.seen == []


def test_the_owners_tunnel_serves_whoever_has_the_token(server):
    with tunnel(server.port) as port:
        url = f"http://127.0.0.1:{port}"
        assert ask(f"{url}/?token={TOKEN}", f"Origin: {url}") == (200, "logs")
        assert ask(url)[0] == 403
