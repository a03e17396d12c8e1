"""The function through which PostgreSQL now takes a key. Migration 0002 has the one that saves it.

It answers in JSON, which is quicker than a result with many columns: the row, whether the level is
SERIALIZABLE, and a receipt if the row is now locked. It answers NULL if the key is in flight.
A plan made while the table was nearly empty would go on scanning it, hence ``enable_seqscan``.
"""

from importlib import import_module

from django.db import migrations

functions = import_module("django_idempotency.migrations.0002_postgresql_functions")

TAKE = """
CREATE OR REPLACE FUNCTION django_idempotency_take_v2(
  key_id uuid, scope_digest uuid, namespace text, kind text, scope text, key text, endpoint text,
  moment timestamptz, is_request boolean
) RETURNS text LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
  is_serializable boolean := current_setting('transaction_isolation') = 'serializable';
  had_written boolean := pg_current_xact_id_if_assigned() IS NOT NULL;
  timeout text := current_setting('lock_timeout');
  is_finished boolean := false;
  unused text;
  receipt json;
  k record;
BEGIN
  -- Look. SERIALIZABLE tracks reads by index page, so there a SELECT would make unrelated keys
  -- abort each other. The INSERT below finds the row without being tracked.
  IF NOT is_serializable OR current_setting('transaction_read_only') = 'on' THEN
    SELECT t.*, t.ctid AS place INTO k FROM django_idempotency_key t WHERE id = key_id;
    is_finished := k.completed_at IS NOT NULL AND k.expires_at > moment;
  END IF;

  IF NOT is_finished THEN
    -- This lock is only a hint that spares a duplicate the wait below. The row is the claim.
    IF is_request AND NOT pg_try_advisory_xact_lock(1229210960, uuid_hash(key_id)) THEN
      RETURN NULL;
    END IF;

    -- Take. If the row is there, an update that changes nothing locks it. If another attempt has
    -- it, this would wait for that attempt to end, so lock_timeout turns the wait into an error.
    -- The expiry is provisional. It is to the hour because an index stores equal values once.
    unused := set_config('lock_timeout', '100ms', true);
    INSERT INTO django_idempotency_key AS t
      (id, scope_digest, namespace, kind, scope, key, endpoint, steps, created_at, expires_at)
    VALUES (key_id, scope_digest, namespace, kind, scope, key, endpoint, '', moment,
            date_trunc('hour', moment) + interval '1 day')
    ON CONFLICT (id) DO UPDATE SET kind = t.kind RETURNING t.*, t.ctid AS place INTO k;
    unused := set_config('lock_timeout', timeout, true);

    -- Saving must work even if the work goes on to change its role or its search_path.
    receipt := json_build_array(
      (pg_identify_object('pg_proc'::regclass, 'django_idempotency_save_v1'::regproc, 0)).schema,
      ARRAY[pg_current_xact_id()::text, k.place::text,
            current_setting('role'), current_setting('search_path')]::text,
      had_written);
  END IF;

  RETURN json_build_array(
    CASE WHEN k.completed_at IS NOT NULL OR k.steps <> '' THEN json_build_array(
      encode(k.fingerprint, 'hex'), k.status, encode(k.result, 'hex'),
      k.completed_at, k.expires_at, k.steps, k.created_at) END,
    is_serializable, receipt);
END $$"""


class Migration(migrations.Migration):
    dependencies = [("django_idempotency", "0004_created_at_index")]

    # Going back leaves the function, which harms nothing, for any new worker that still runs.
    operations = [
        functions.RunSQLOnPostgreSQL(
            [TAKE], migrations.RunSQL.noop, hints={"model_name": "idempotencykey"}
        )
    ]
