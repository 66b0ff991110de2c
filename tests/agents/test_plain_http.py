"""Plain requests skip aiohttp, and all others reach it whole."""

import asyncio
import gzip
import http.client
import socket
import threading
import time
from functools import partial

import pytest
from aiohttp import web

from evenhand.agents.plain_http import JsonResponse, PlainConnection
from evenhand.agents.role_process import new_event_loop


@pytest.fixture(scope="module")
def port():
    """A server that says which layer answered, and with what body."""

    async def plain(headers, body):
        await asyncio.sleep(float(headers.get("sleep", 0)))
        return JsonResponse(int(headers.get("status", 200)), b"plain " + body)

    async def full(request):
        return web.Response(body=b"full " + await request.read())

    async def start():
        routes = partial(PlainConnection, {"/plain": plain}, web.Server(full))
        return await loop.create_server(routes, "127.0.0.1", 0)

    loop = new_event_loop()
    server = loop.run_until_complete(start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    yield server.sockets[0].getsockname()[1]
    loop.call_soon_threadsafe(server.close)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()


@pytest.fixture
def peer(port):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield peer


def request(body=b"ab", headers=b"", start=b"POST /plain HTTP/1.1"):
    return b"%b\r\nHost: x\r\n%bContent-Length: %d\r\n\r\n%b" % (start, headers, len(body), body)


def response(peer):
    (answer := http.client.HTTPResponse(peer)).begin()
    answer.body = answer.read()
    return answer


def test_a_connection_serves_plain_requests_until_the_first_that_is_not(peer):
    bodies = []
    for path in (b"/plain", b"/plain", b"/other", b"/plain"):
        peer.sendall(request(start=b"POST %b HTTP/1.1" % path))
        bodies.append(response(peer).body)
    assert bodies == [b"plain ab", b"plain ab", b"full ab", b"full ab"]


@pytest.mark.parametrize(
    "sent",
    [
        request(start=b"POST /plain?x=1 HTTP/1.1"),
        request(start=b"PUT /plain HTTP/1.1"),
        request(start=b"POST /plain HTTP/1.0"),
        request(headers=b"connection: Close\r\n"),
        request(headers=b"Expect: nothing\r\n"),
        request(headers="Town: Angoulême\r\n".encode()),
        request(headers=b"Cookie: %b\r\n" % (b"x" * 5000)),
        request(gzip.compress(b"ab", mtime=0), b"content-encoding: gzip\r\n"),
        b"POST /plain HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"2\r\nab\r\n0\r\n\r\n",
    ],
    ids=lambda sent: repr(sent[5:50]),
)
def test_an_unusual_request_reaches_aiohttp_whole(peer, sent):
    peer.sendall(sent)
    assert response(peer).body == b"full ab"


@pytest.mark.parametrize("header", [b"Content-Length: 3", b"Transfer-Encoding: chunked"])
def test_a_request_with_two_lengths_is_refused(peer, header):
    peer.sendall(request(headers=header + b"\r\n"))
    assert response(peer).status == 400


@pytest.mark.parametrize("cut", [3, 30, -3, -2, -1])
def test_a_request_may_come_in_pieces(peer, cut):
    peer.sendall(request()[:cut])
    time.sleep(0.01)
    peer.sendall(request()[cut:])
    assert response(peer).body.endswith(b" ab")


def test_a_slow_body_is_left_to_aiohttp(peer):
    peer.sendall(request()[:-1])
    time.sleep(1)
    peer.sendall(b"b")
    assert response(peer).body == b"full ab"


@pytest.mark.parametrize("pause", [0, 0.05])
def test_pipelined_requests_are_answered_in_order(peer, pause):
    peer.sendall(request(b"first", b"Sleep: 0.2\r\n"))
    time.sleep(pause)
    peer.sendall(request(b"second") + request(b"third", b"Connection: close\r\n"))
    answers = b"".join(iter(partial(peer.recv, 4096), b""))
    assert 0 < answers.index(b" first") < answers.index(b" second") < answers.index(b" third")


def test_a_status_brings_its_headers_and_a_fault_gives_500(peer):
    peer.sendall(request(headers=b"Status: 503\r\n"))
    answer = response(peer)
    assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
    peer.sendall(request(headers=b"Status: none\r\n"))
    assert response(peer).status == 500
