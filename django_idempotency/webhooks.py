"""``once_per_event``: the entrance for webhooks."""

from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Any, TypedDict, TypeVar, Unpack

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse, HttpResponseBase

from django_idempotency import compat
from django_idempotency.core.claim import Result
from django_idempotency.exceptions import KeyMissing
from django_idempotency.formats.requests import Body
from django_idempotency.http import keys, responses
from django_idempotency.http.exchange import Exchange
from django_idempotency.http.guard import Guard
from django_idempotency.http.wrapping import decorator_for
from django_idempotency.identity import Scope, clean_key
from django_idempotency.options import CALLABLE, RULES, Options, clean, get_settings

__all__ = ["once_per_event"]

V = TypeVar("V", bound=Callable[..., Any])


class EventOptions(TypedDict, total=False):
    header: str
    body_field: str
    event_id: str | Callable[[Any], object]
    methods: Collection[str]
    scope: str | Callable[[Any], object] | None
    retention: timedelta | float
    wait: timedelta | float
    database: str | Callable[[Any], str] | None
    error_response: str | Callable[[Any, Any], HttpResponseBase] | None
    resumable: bool


EVENT_RULES = {name: RULES.get(name, CALLABLE) for name in EventOptions.__annotations__}
EVENT_DEFAULTS = Options(
    header=None,
    required=True,
    # Longer than the 30 days for which senders let a person redeliver an event.
    retention=timedelta(days=35),
    # Only a 2xx marks an event done, so a delivery with a bad signature cannot spend its id.
    rollback_statuses=frozenset({*range(100, 200), *range(300, 600)}),
)


def once_per_event(source: str, /, **options: Unpack[EventOptions]) -> Callable[[V], V]:
    """Handle each of the sender's events once, however often it is delivered.

    The event's id is in a ``header`` or a ``body_field``, or is given by ``event_id(request)``.
    """
    cleaned = clean(options, "@once_per_event", EVENT_RULES)
    if not source or not isinstance(source, str):
        raise ImproperlyConfigured('Name the sender, as in @once_per_event("stripe", ...).')
    if sum(bool(cleaned.get(name)) for name in ("header", "body_field", "event_id")) != 1:
        raise ImproperlyConfigured("Give @once_per_event one of header, body_field and event_id.")
    return decorator_for(EventGuard(source, cleaned))


class EventGuard(Guard):
    kind = "event"

    def __init__(self, source: str, overrides: dict[str, Any]) -> None:
        self.source = source
        self.event_id = overrides.pop("event_id", None)
        super().__init__(overrides)

    def options(self, of_view: dict[str, Any] | None) -> Options:
        # Take only the database from the settings. The rest are meant for the API's own clients.
        inherited: dict[str, Any] = {"database": get_settings().options.database}
        return EVENT_DEFAULTS._replace(**inherited | self.overrides)

    def reads_whole_body(self, exchange: Exchange) -> bool:
        # A webhook reads request.body to check its signature, unless its DRF parser streams.
        return compat.parser_streams(exchange.request) is not True

    def key(self, exchange: Exchange, body: Body | None, options: Options) -> str:
        if self.event_id is None:
            key = keys.find_key(exchange.raw, body, options)
            place = keys.places(options, " or ")
        else:
            key, place = self._given_id(exchange.request), "it"
        if key is None:
            raise KeyMissing(f"This delivery has no event id in {place}. Send the event's id.")
        return key

    def scope(self, exchange: Exchange, options: Options) -> Scope:
        scope = Scope.of(options.scope(exchange.request) if options.scope else exchange.raw.path)
        return Scope(f"{scope.type} from {self.source}", scope.text)

    def endpoint(self, exchange: Exchange) -> str:
        return f"{super().endpoint(exchange)} ({self.source})"

    def fingerprint(self, exchange: Exchange, body: Body | None, options: Options) -> None:
        """Deliveries are not compared, because senders change an event's body between them."""

    def keep(self, exchange: Exchange, options: Options, response: HttpResponseBase) -> Result:
        responses.capture(response, 0)  # Nothing is kept, but a stream must run before the commit.
        return Result(b"", response.status_code)

    def replay(self, exchange: Exchange, options: Options, result: Result) -> HttpResponseBase:
        # Send no content: the view does not run, so nothing has checked this delivery's signature.
        return HttpResponse()

    def _given_id(self, request: HttpRequest) -> str | None:
        try:
            given = self.event_id(request)
        except (AttributeError, LookupError, ValueError, TypeError, RecursionError) as error:
            # Anyone can post anything to a webhook, and this runs before the signature check.
            raise KeyMissing(
                f"No event id could be read from this delivery ({type(error).__name__}). "
                "Send a well-formed event."
            ) from error
        return None if given is None else clean_key(given, "this delivery")
