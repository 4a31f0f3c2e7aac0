"""What a caller is told when a proxy answers in the server's place, or cuts its answer short."""

import numpy as np
import pytest

import opwire
from opwire._wire.status import Reason
from tests.cluster import scripted_proxy as script
from tests.cluster.scripted_proxy import ScriptedProxy

UNARY, STREAMED = np.zeros(3 << 19, np.uint8), np.zeros(5 << 20, np.uint8)
either_size = pytest.mark.parametrize("x", [UNARY, STREAMED], ids=["unary", "streamed"])


def failure(connect, proxy, x):
    with pytest.raises(opwire.Error) as caught:
        connect(proxy.address).pad(x, [(0, 0)])
    return caught.value


@pytest.mark.parametrize(
    ("status", "kind", "settings"),
    [
        (413, opwire.ResourceExhausted, ["client_max_body_size"]),
        (429, opwire.Unavailable, ["limit_req"]),
        (502, opwire.Unavailable, ["grpc_pass", "proto h2"]),
        (503, opwire.Unavailable, ["grpc_pass", "limit_req"]),
        (504, opwire.Unavailable, ["grpc_read_timeout", "timeout server"]),
        (403, opwire.Unauthenticated, ["access rules"]),
        (404, opwire.Unimplemented, ["grpc_pass"]),
        (301, opwire.Unavailable, ["grpc_pass"]),
        (500, opwire.Unavailable, ["grpc_pass"]),
    ],
)
def test_an_error_page_is_named_with_the_setting_to_change(connect, status, kind, settings):
    with ScriptedProxy(script.error_page(status)) as proxy:
        error = failure(connect, proxy, UNARY)
    assert (type(error), error.reason) == (kind, "")
    for words in "proxy", proxy.address, f"HTTP {status}", *settings:
        assert words in str(error)
    assert "agree on TLS" not in str(error)


def test_a_call_that_is_too_large_for_the_proxy_is_sent_once(connect):
    with ScriptedProxy(script.error_page(413)) as proxy:
        failure(connect, proxy, UNARY)
    assert proxy.calls == 2  # The first is a held stream, which gets no welcome and so no call.


@pytest.mark.parametrize(
    ("answer", "x"),
    [
        (script.reset(script.PROTOCOL_ERROR), STREAMED),
        (script.reset(script.INTERNAL_ERROR), STREAMED),
        (script.reset(script.CANCEL), UNARY),
        (script.end_without_status(), UNARY[:1]),  # It comes once the request is complete.
    ],
    ids=["protocol error", "internal error", "cancel", "no status"],
)
def test_a_call_that_is_cut_short_names_the_limits_that_do_that(connect, x, answer):
    with ScriptedProxy(answer) as proxy:
        error = failure(connect, proxy, x)
    assert type(error) is opwire.Unavailable
    for words in "client_max_body_size", "grpc_read_timeout", "timeout server":
        assert words in str(error)
    assert "agree on TLS" not in str(error)


@either_size
@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        (Reason.BAD_ARGUMENT, opwire.InvalidArgument),
        (Reason.BAD_CREDENTIALS, opwire.Unauthenticated),
        (Reason.MEMORY_LIMIT, opwire.ResourceExhausted),
    ],
)
def test_the_servers_own_words_win_over_a_reset(connect, x, reason, kind):
    with ScriptedProxy(script.refusal_then_reset(reason, "pad: no", "c0ffee")) as proxy:
        error = failure(connect, proxy, x)
    assert (type(error), str(error)) == (kind, "pad: no")
    assert (error.reason, error.call_id) == (reason.name, "c0ffee")


def test_a_port_that_speaks_http_1_is_told_from_a_dead_one(connect):
    with ScriptedProxy(greeting=b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n") as proxy:
        error = failure(connect, proxy, UNARY)
    assert type(error) is opwire.Unavailable
    assert "alpn h2" in str(error)
