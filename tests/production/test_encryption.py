import base64

import pytest

from django_idempotency import current_operation, idempotent, once
from django_idempotency.exceptions import ResultUnreadable
from django_idempotency.models import IdempotencyKey
from tests.factories import PaymentFactory
from tests.testapp.api import is_replay, payments
from tests.testapp.views import pay

pytestmark = pytest.mark.django_db

OLD, NEW = (base64.urlsafe_b64encode(bytes([n]) * 32).decode() for n in (255, 2))


@pytest.fixture
def use(settings):
    return lambda *keys: setattr(settings, "DJANGO_IDEMPOTENCY", {"ENCRYPTION_KEYS": list(keys)})


@once(key="{key}")
def issue(key):
    return f"secret {PaymentFactory().pk}"


def test_responses_results_and_steps_are_not_stored_in_the_clear(serve, use):
    @once(key="steps", resumable=True)
    def halfway():
        seen.append(current_operation().step("a", issue.__wrapped__, "k"))
        raise ConnectionError

    seen = []
    use(NEW)
    api = serve(idempotent(pay))
    assert api.send().content == api.send().content
    assert issue("call") == issue("call")
    for _ in range(2):
        with pytest.raises(ConnectionError):
            halfway()
    assert seen[0] == seen[1]
    rows = {row.key: row for row in IdempotencyKey.objects.all()}
    assert b'"id"' not in rows["k"].result
    assert b"secret" not in rows["call"].result
    assert b"secret" not in base64.b64decode(rows["steps"].steps.split('"')[3])


def test_rows_from_before_encryption_and_from_before_a_rotation_replay(use):
    plain = issue("plain")
    use(OLD)
    old = issue("old")
    use(NEW, OLD)
    new = issue("new")
    assert [issue("plain"), issue("old"), issue("new")] == [plain, old, new]
    use(NEW)
    assert (issue("new"), payments()) == (new, 3)


@pytest.mark.parametrize("keys", [[NEW], []])
def test_a_row_that_cannot_be_decrypted_is_an_error_and_not_a_second_run(serve, use, keys):
    api = serve(idempotent(pay))
    use(OLD)
    api.send()
    use(*keys)
    with pytest.raises(ResultUnreadable, match="ENCRYPTION_KEYS"):
        api.send()
    use(OLD)
    assert (is_replay(api.send()), payments()) == (True, 1)


def test_an_encrypted_result_cannot_be_moved_to_another_row(use):
    use(NEW)
    issue("mine"), issue("theirs")
    IdempotencyKey.objects.update(result=IdempotencyKey.objects.get(key="theirs").result)
    with pytest.raises(ResultUnreadable):
        issue("mine")


def test_a_format_from_a_later_release_is_an_error_and_not_a_second_run():
    issue("k")
    IdempotencyKey.objects.update(result=b"\x09?")
    with pytest.raises(ResultUnreadable, match="later release"):
        issue("k")
    assert payments() == 1


def test_a_payload_cannot_be_guessed_from_its_row(serve, use):
    api = serve(idempotent(pay))
    api.send({"pin": 1234}, key="plain")
    use(OLD)
    api.send({"pin": 1234}, key="secret")
    rows = {row.key: bytes(row.fingerprint) for row in IdempotencyKey.objects.all()}
    assert rows["plain"] not in rows["secret"]
    use(NEW, OLD)
    for key in rows:
        assert is_replay(api.send({"pin": 1234}, key=key))
        assert api.send({"pin": 1235}, key=key).status_code == 422
