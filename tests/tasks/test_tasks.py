"""Tasks run in this process. Those with a real worker and broker are in test_celery.py."""

import pytest
from celery import Celery, Task, group
from celery.signals import task_retry, worker_init
from django.core.exceptions import ImproperlyConfigured
from django.db import IntegrityError

from django_idempotency.exceptions import KeyReused
from django_idempotency.tasks import IdempotentTask
from tests.factories import PaymentFactory
from tests.testapp.api import payments
from tests.testapp.fixtures import COMMITS
from tests.testapp.models import Payment

pytestmark = pytest.mark.django_db


@pytest.fixture
def task():
    with Celery(set_as_current=False, fixups=[]) as app:
        yield lambda **options: app.task(base=IdempotentTask, shared=False, lazy=False, **options)


def test_a_task_runs_once_for_each_id_and_its_task_object_is_no_payload(task):
    @task(bind=True)
    def settle(self, batch):
        return [self.request.id, PaymentFactory().pk]

    first = settle.apply([1], task_id="a").get()
    assert settle.apply(kwargs={"batch": 1}, task_id="a").get() == first
    assert (first[0], payments()) == ("a", 1)
    settle.apply([1], task_id="b").get()
    assert payments() == 2


def test_a_key_holds_across_task_ids_and_direct_calls(task):
    @task(idempotency={"key": "refund:{refund_id}"})
    def refund(refund_id, amount):
        return PaymentFactory().pk

    assert refund.apply([1, 5]).get() == refund.apply([1, 5]).get() == refund(1, 5)
    assert isinstance(refund.apply([1, 6]).result, KeyReused)
    assert payments() == 1


def test_each_direct_call_without_a_key_is_an_operation_of_its_own(task):
    @task()
    def count_down(n):
        PaymentFactory()
        return n and count_down(n - 1)

    count_down(0), count_down(0), count_down.apply([2]).get()
    assert payments() == 5


@pytest.mark.parametrize("how", ["retry", "retry without raising", "autoretry_for"])
def test_a_tasks_own_retry_rolls_back_and_runs(task, how):
    @task(bind=True, autoretry_for=[ConnectionError])
    def settle(self):
        PaymentFactory()
        if not self.request.retries:
            if how == "autoretry_for":
                raise ConnectionError
            self.retry(throw=how == "retry")
        return self.request.retries

    assert (settle.apply().get(), payments()) == (1, 1)


def test_wrong_options_raise_when_the_task_is_defined(task):
    def settle(batch):
        pass

    with pytest.raises(ImproperlyConfigured, match="must name arguments"):
        task(idempotency={"key": "{nope}"})(settle)


def test_replacing_a_task_is_refused_as_it_would_lose_its_writes(task):
    @task(bind=True)
    def settle(self):
        self.replace(settle.s())

    assert isinstance(settle.apply().result, ImproperlyConfigured)


def test_a_worker_does_not_start_with_options_on_a_task_that_lacks_the_base():
    with Celery(set_as_current=False, fixups=[], broker="memory://") as app:

        @app.task(idempotency={"key": "{batch}"}, shared=False)
        def settle(batch):
            pass

        with pytest.raises(SystemExit, match="base=IdempotentTask"):
            app.WorkController(pool_cls="solo")


def test_a_task_is_redelivered_unless_it_says_otherwise(task):
    def settle(): ...

    usual, other = task(name="usual")(settle), task(name="other", acks_late=False)(settle)
    assert (usual.acks_late, usual.reject_on_worker_lost, other.acks_late) == (True, True, False)


class Audited(Task):
    def __call__(self, *args, **kwargs):
        return ["audited", super().__call__(*args, **kwargs)]


@pytest.mark.parametrize("bases", [(IdempotentTask,), (IdempotentTask, Audited)])
@pytest.mark.parametrize("attribute", ["task_cls", "Task"])
def test_a_worker_does_not_start_if_a_task_would_lose_the_apps_class(bases, attribute):
    with Celery(set_as_current=False, fixups=[], broker="memory://") as app:
        setattr(
            app, attribute, Audited if attribute == "task_cls" else type("Audited", (Audited,), {})
        )
        app.task(base=type("Base", bases, {}), shared=False)(payments)
        with pytest.raises(SystemExit, match=r"class Base\(Audited, IdempotentTask\)"):
            app.WorkController(pool_cls="solo")


def test_the_apps_class_can_be_combined_with_ours():
    with Celery(set_as_current=False, fixups=[], broker="memory://", task_cls=Audited) as app:

        @app.task(base=type("Base", (Audited, IdempotentTask), {}), shared=False)
        def pay():
            return PaymentFactory().pk

        worker_init.send(pay)  # It has an app, as a worker does.
        first, second = (pay.apply(task_id="a").get() for _ in range(2))
        assert first == second == ["audited", Payment.objects.get().pk]


def test_a_task_can_be_sent_on_commit(task, django_capture_on_commit_callbacks):
    @task()
    def pay():
        return PaymentFactory().pk

    pay.app.conf.task_always_eager = True
    with django_capture_on_commit_callbacks(execute=True):
        pay.delay_on_commit()
        assert payments() == 0
    assert payments() == 1


@COMMITS
def test_autoretry_for_covers_the_commit(task):
    @task(bind=True, autoretry_for=[IntegrityError])
    def settle(self):
        # Where foreign keys are deferred, only the commit finds this one wrong.
        return PaymentFactory(company_id=None if self.request.retries else 404).pk

    assert (settle.apply().state, payments()) == ("SUCCESS", 1)


def test_autoretry_for_does_not_repeat_a_refusal(task):
    @task(autoretry_for=[Exception], idempotency={"key": "{batch}"})
    def settle(batch, amount):
        return amount

    def note(**kwargs):
        retries.append(kwargs)

    retries = []
    settle.apply([1, 5])
    task_retry.connect(note)
    assert isinstance(settle.apply([1, 6]).result, KeyReused)
    assert retries == []


def test_a_redelivery_sends_its_callbacks_under_the_same_ids(task):
    @task()
    def pay(*results):
        return PaymentFactory().pk

    pay.app.conf.task_always_eager = True
    callbacks = [pay.s(), pay.s().set(link=pay.s()), group(pay.s(), pay.s())]
    for task_id in ("a", "a", "b"):
        pay.apply(task_id=task_id, link=callbacks)
    assert payments() == 2 * 6


@pytest.mark.parametrize("how", ["map", "starmap"])
def test_each_item_of_a_redelivered_map_commits_once(task, how):
    @task()
    def pay(amount):
        return PaymentFactory(amount=amount).pk

    items = getattr(pay, how)([1, 1, 2] if how == "map" else [[1], [1], [2]])
    first, second, other = (items.apply(task_id=task_id).get() for task_id in "aab")
    assert (first, payments()) == (second, 6)
    assert len({*first, *other}) == 6


def test_a_link_error_runs_once_for_each_task_that_fails(task):
    @task()
    def fail():
        raise ConnectionError

    @task()
    def report(request, error, traceback):
        PaymentFactory(reference=f"{request.id} {type(error).__name__}")

    for task_id in "aab":
        fail.apply(task_id=task_id, link_error=report.s())
    references = Payment.objects.order_by("pk").values_list("reference", flat=True)
    assert list(references) == ["a ConnectionError", "b ConnectionError"]
