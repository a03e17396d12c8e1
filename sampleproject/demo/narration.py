"""Printing the story, and stopping it when something is off."""

import time
from collections.abc import Callable

from demo.client import PATIENCE, Answer, Call

SHOWN_HEADERS = ("Idempotent-Replayed", "Retry-After")


class SomethingIsOff(Exception):
    pass


def scene(title: str) -> None:
    print(f"\n{title}\n{'-' * len(title)}")


def say(text: str) -> None:
    print(f"    {text}")


def expect(holds: object, claim: str) -> None:
    if not holds:
        raise SomethingIsOff(claim)
    print(f"ok  {claim}")


def sent(call: Call) -> Call:
    key = call.headers.get("Idempotency-Key")
    print(f"--> POST {call.path}" + (f"   Idempotency-Key: {key}" if key else ""))
    say(str(call.body))
    return call


def received(call: Call) -> Answer:
    answer = call.answer()
    headers = [f"{name}: {value}" for name in SHOWN_HEADERS if (value := answer.headers[name])]
    print("   ".join([f"<-- {answer.status}", *headers]))
    if answer.body:
        say(answer.body.decode())
    return answer


def exchange(call: Call) -> Answer:
    return received(sent(call))


def retry_after_kill(send: Callable[[], Call]) -> Answer:
    """A killed worker's key is in flight until the database has seen its socket close."""
    deadline = time.monotonic() + PATIENCE
    while (answer := exchange(send())).status == 409 and time.monotonic() < deadline:
        time.sleep(int(answer.headers["Retry-After"]))
    return answer


def expect_no_answer(call: Call) -> None:
    try:
        answer = call.answer()
    except ConnectionError:
        print("<-- (the connection closes with no answer)")
    else:
        raise SomethingIsOff(f"A killed worker gives no answer, and not a {answer.status}.")
