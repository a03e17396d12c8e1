import subprocess
import sys
from io import StringIO
from pathlib import Path

from django.core.management import call_command
from payments.models import Payment

A_TEST = """
from django.test import TestCase

class Test(TestCase):
    def test(self):
        response = self.client.post("/api/payments/", {"reference": "a", "amount": 1})
        self.assertEqual(response["Idempotent-Replayed"], "true")
"""


def test_the_fixture_hands_a_test_the_replay(post):
    response = post("/api/payments/", key=None)
    assert (response["Idempotent-Replayed"], response.data["amount"]) == ("true", 500)
    assert Payment.objects.count() == 1


def test_the_login_is_protected_and_its_replay_logs_in(post):
    response = post("/api/login/", key=None)
    assert (response["Idempotent-Replayed"], "sessionid" in response.cookies) == ("true", True)
    call_command("idempotency_audit", "--exclude=admin:*", stdout=(output := StringIO()))
    assert "1 required, 2 optional, 0 exempt, 0 unprotected" in output.getvalue()


def test_the_runner_hands_a_test_the_replay():
    Path("theirs.py").write_text(A_TEST)
    command = ["manage.py", "test", "theirs", "--testrunner=mysite.runner.RetryingRunner"]
    assert subprocess.run([sys.executable, *command]).returncode == 0
