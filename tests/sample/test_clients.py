"""Real clients, each retrying by itself after a relay has lost the first response."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests
import stripe
from urllib3 import Retry

from accounting.models import Invoice
from demo.client import Call
from tests.sample.factories import InvoiceBody


class LosesFirstResponse(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        answer = Call(self.server.upstream, self.path, dict(self.headers), body).answer()
        self.server.answers.append(answer)
        if len(self.server.answers) > 1:
            self.send_response_only(answer.status)
            for header in answer.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.body)


@pytest.fixture
def relay(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), LosesFirstResponse) as relay:
        relay.upstream, relay.answers = server.port, []
        relay.url = f"http://127.0.0.1:{relay.server_port}"
        threading.Thread(target=relay.serve_forever, args=[0.02]).start()
        yield relay
        relay.shutdown()


def assert_issued_once(relay, invoice):
    lost, retry = relay.answers
    assert (lost.status, lost.is_replay, retry.is_replay) == (201, False, True)
    assert invoice == lost.json()
    assert Invoice.objects.count() == 1


def test_stripe_python_retries_with_a_key_of_its_own_making(relay, token):
    with requests.Session() as session:
        client = stripe.StripeClient(
            "unused",
            base_addresses={"api": relay.url},
            max_network_retries=2,
            http_client=stripe.RequestsClient(session=session),
        )
        response = client.raw_request(
            "post",
            "/api/invoices/",
            headers={"Authorization": f"Token {token.key}"},
            **InvoiceBody(),
        )
    assert_issued_once(relay, response.data)


def test_requests_retries_with_urllib3s_retry(relay, token):
    with requests.Session() as session:
        retry = Retry(total=2, allowed_methods=["POST"], status_forcelist=[409])
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        response = session.post(
            f"{relay.url}/api/invoices/",
            json=InvoiceBody(),
            headers={"Authorization": f"Token {token.key}", "Idempotency-Key": "sale-1"},
        )
    assert_issued_once(relay, response.json())
