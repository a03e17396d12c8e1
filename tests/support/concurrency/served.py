"""The URLs of a real web server: the entrances, and views that move a great many bytes."""

import hashlib
import json
import re
import resource
from functools import partial
from pathlib import Path

from asgiref.sync import sync_to_async
from django.db import connection
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path

from django_idempotency import idempotent
from tests.support.concurrency import urls
from tests.support.concurrency.work import pay

MEGABYTE = 1024 * 1024


def sync_only(get_response):
    """Under ASGI, this makes Django run the rest of the request from a thread."""
    return lambda request: get_response(request)


def upload(request):
    source = request.FILES["file"] if request.content_type == "multipart/form-data" else request
    content = hashlib.sha256()
    for chunk in iter(partial(source.read, MEGABYTE), b""):
        content.update(chunk)
    ticket = pay(urls.attempt_of(request))
    return JsonResponse({"ticket": ticket, "sha256": content.hexdigest()}, status=201)


def chunks(request):
    return (bytes([number]) * MEGABYTE for number in range(int(request.GET["megabytes"])))


def download(request):
    pay(urls.attempt_of(request))
    return StreamingHttpResponse(chunks(request), status=201)


async def async_download(request):
    async def stream():
        for chunk in chunks(request):
            yield chunk

    await sync_to_async(pay)(urls.attempt_of(request))
    return StreamingHttpResponse(stream(), status=201)


def judge(request):
    """Says what it was sent and what it thinks of it."""
    try:
        json.loads(request.body)
    except (RecursionError, ValueError):
        status = 400
    else:
        status = 201
    ticket = pay(urls.attempt_of(request))
    content = hashlib.sha256(request.body).hexdigest()
    return JsonResponse({"ticket": ticket, "sha256": content}, status=status)


def memory(request):
    """This process's peak memory, in megabytes. ``allow`` caps its further growth."""
    if "allow" in request.GET:
        Path("/proc/self/clear_refs").write_text("5")  # Forget the peak so far.
    status = Path("/proc/self/status").read_text()
    sizes = {name: int(size) * 1024 for name, size in re.findall(r"(Vm\w+):\s+(\d+)", status)}
    if allowance := request.GET.get("allow"):
        cap = sizes["VmData"] + int(allowance) * MEGABYTE
        resource.setrlimit(resource.RLIMIT_DATA, (cap, resource.RLIM_INFINITY))
    return JsonResponse({"peak": sizes["VmHWM"] / MEGABYTE})


def in_transaction(request):
    return JsonResponse(connection.in_atomic_block, safe=False)


def glutton(request):
    return HttpResponse(str(len(bytearray(200 * MEGABYTE))))


urlpatterns = [
    *urls.urlpatterns,
    path("upload/", idempotent(upload)),
    path("download/", idempotent(download)),
    path("async-download/", idempotent(async_download)),
    path("judge/", idempotent(judge)),
    path("memory/", memory),
    path("in-transaction/", in_transaction),
    path("glutton/", glutton),
]
