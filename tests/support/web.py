"""Requests to a web server on loopback."""

import collections
import http.client
from concurrent.futures import ThreadPoolExecutor

from .node import HOST
from .wait import PATIENCE


def get(port, path="/", headers=None):
    connection = http.client.HTTPConnection(HOST, port, timeout=PATIENCE)
    try:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
        return response
    finally:
        connection.close()


def assert_admits_exactly(port, limit, proxy):
    """Asks three times too often, under faults. Returns the admitted responses."""
    proxy.randomize(0.1)
    with ThreadPoolExecutor(16) as pool:
        responses = list(pool.map(get, [port] * (3 * limit)))
    assert sum(proxy.counts.values()) > 0, "no fault was injected"
    statuses = collections.Counter(response.status for response in responses)
    assert statuses == {200: limit, 429: 2 * limit}, statuses

    admitted = [response for response in responses if response.status == 200]
    rooms = {response.headers["RateLimit"].split(";")[1] for response in admitted}
    assert rooms == {f"r={room}" for room in range(limit)}, sorted(rooms)
    for response in responses:
        assert ("Retry-After" in response.headers) == (response.status == 429)
    return admitted
