"""The least that a row-lock claim can cost: its three statements, and none of the package.

It has no scope, fingerprint, expiry check or stored headers, and is safe for nothing.
"""

from typing import Any

from django.db import connection, transaction
from django.http import HttpResponse
from rest_framework.request import Request

from benchmarks.project.views import Bare

READ = "SELECT result FROM django_idempotency_key WHERE id = %(key)s"
REGISTER = f"""
WITH added AS (
  INSERT INTO django_idempotency_key
    (id, scope_digest, namespace, kind, scope, key, endpoint, steps, created_at)
  VALUES (%(key)s, %(key)s, '', '', '', %(key)s, '', '', now()) ON CONFLICT DO NOTHING
) {READ}"""
SAVE = "UPDATE django_idempotency_key SET result = %s, expires_at = now() WHERE id = %s"


class View(Bare):
    def post(self, request: Request) -> Any:
        key = request.META["HTTP_IDEMPOTENCY_KEY"]
        with connection.cursor() as cursor:
            cursor.execute(REGISTER, {"key": key})
            if row := cursor.fetchone():
                return HttpResponse(row[0], status=201)
            with transaction.atomic():
                cursor.execute(f"{READ} FOR UPDATE SKIP LOCKED", {"key": key})
                response: Any = self.finalize_response(request, super().post(request))
                cursor.execute(SAVE, [response.render().content, key])
        return response
