"""One run of a view that holds its key, and the rule for what becomes of its writes.

A view *rejects* a request when it raises a 4xx, or returns one of ``rollback_statuses`` that is a
4xx. The writes that it leaves would last with no key, so they commit, along with the answer that a
retry must get. If it leaves none there is nothing to repeat, and nothing is stored.
"""

from collections.abc import Callable

from django.db import transaction
from django.http import HttpResponseBase

from django_idempotency.core.hold import BROKEN, Hold
from django_idempotency.core.outcomes import Outcome, Result
from django_idempotency.exceptions import IdempotencyError
from django_idempotency.http import handlers
from django_idempotency.http.client import Client
from django_idempotency.http.exchange import Exchange, status_of
from django_idempotency.http.policy import Policy

Handler = Callable[[], HttpResponseBase]


class Attempt:
    def __init__(self, policy: Policy, exchange: Exchange, hold: Hold, client: Client) -> None:
        self.policy, self.exchange, self.hold, self.client = policy, exchange, hold, client
        self.options = hold.claim.options
        self.response: HttpResponseBase | None = None
        self.error: Exception | None = None  # What the view raised.
        self._loses_writes = self._rolls_back_request = False

    def run(self, handler: Handler) -> Result:
        try:
            self.response = self.exchange.respond(handler())
        except IdempotencyError:  # A nested operation's refusal is not this client's fault.
            raise
        except Exception as error:
            self.error = error
            result = self._after_exception(error)
        else:
            status = self.response.status_code
            result = self._after_response(self.response, status in self.options.rollback_statuses)
        # With no key, set_rollback() would have marked the transaction of ATOMIC_REQUESTS.
        hold = self.hold
        self._rolls_back_request = hold.claim.in_request_transaction and hold.wants_rollback()
        return result

    def answer(self) -> HttpResponseBase:
        """What the view gave, now that the transaction has ended. An exception is raised again.

        It goes on through the decorators and blocks around the view, as it would with no key.
        """
        if self._rolls_back_request:
            transaction.set_rollback(True, using=self.hold.claim.database)
        if self._loses_writes:
            # An error that the view caught has rolled back writes that would have lasted with no
            # key. Any answer but a 5xx would hide that.
            response = self.exchange.handle(self.error) if self.error else self.response
            if response and response.status_code < 500:
                raise transaction.TransactionManagementError(BROKEN) from self.error
        if self.error:
            raise self.error
        assert self.response is not None
        return self.response

    def _after_exception(self, error: Exception) -> Result:
        hold, status = self.hold, status_of(error)
        failure = Result(b"", status or 500, Outcome.ROLLED_BACK, error)
        if (status or 0) >= 500 or not self._may_keep_rejection() or not self._has_written():
            return failure
        # Only the project's exception handlers know what the client gets.
        writes = hold.watcher.writes
        try:
            self.response = self.exchange.handle(error)
        except Exception:
            result = failure
        else:
            # A handler may turn a 4xx into a 200 with an envelope. That is still a rejection.
            is_rejection = self.response.status_code >= 400 or (status or 0) >= 400
            result = self._after_response(self.response, is_rejection)._replace(error=error)
        is_undone = result.outcome is Outcome.ROLLED_BACK and not hold.wants_rollback()
        if is_undone and hold.watcher.writes > writes:
            self.exchange.forget_answers()  # A handler has written, say a log. Let it do so again.
        return result

    def _after_response(self, response: HttpResponseBase, is_rejection: bool) -> Result:
        # Decide before DRF's finalize_response(), so that what it writes survives a rollback.
        outcome = self._outcome(response.status_code, is_rejection)
        if outcome is not Outcome.ROLLED_BACK:
            self.response = handlers.render(self.exchange.raw, self.exchange.finalize(response))
            self.exchange.mark_final(response, self.response)
            response = self.response
        if outcome is Outcome.FINISHED:  # Look again, now that the response is complete.
            is_rejection = response.status_code in self.options.rollback_statuses or (
                not self.hold.row.journal and self.policy.is_rejection(self.exchange, response)
            )
            outcome = self._outcome(response.status_code, is_rejection)
        if outcome is Outcome.ROLLED_BACK:
            return Result(b"", response.status_code, outcome)
        content = self.policy.keep(response, self.options, self.client)
        return Result(content, response.status_code, outcome)

    def _outcome(self, status: int, is_rejection: bool) -> Outcome:
        if is_rejection:
            is_kept = status < 500 and self._may_keep_rejection() and self._has_written()
            return Outcome.REJECTED if is_kept else Outcome.ROLLED_BACK
        if self.hold.is_lost or self.hold.wants_rollback() or (status >= 400 and self._is_broken()):
            return Outcome.ROLLED_BACK
        return Outcome.FINISHED

    def _may_keep_rejection(self) -> bool:
        # After a step has committed, the operation stays halfway, and a retry resumes it.
        hold = self.hold
        if not self.options.commit_client_errors or hold.row.journal or hold.is_lost:
            return False
        return not (hold.wants_rollback() or self._is_broken())

    def _is_broken(self) -> bool:
        if not self.hold.is_broken():
            return False
        # Under ATOMIC_REQUESTS the same writes are lost with no key.
        would_last = (
            self.options.commit_client_errors and not self.hold.claim.in_request_transaction
        )
        self._loses_writes = would_last and self.hold.has_lost_writes()
        return True

    def _has_written(self) -> bool:
        return self.client.has_changed_session() or self.hold.has_written()
