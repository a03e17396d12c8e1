"""The two functions through which PostgreSQL takes and saves a key.

Never edit this SQL: workers of earlier releases call these functions during a deploy. To change
one, add a migration that creates a function with a new name.
"""

from typing import Any

from django.db import migrations

TAKE = """
CREATE OR REPLACE FUNCTION django_idempotency_take_v1(
  key_id uuid, scope_digest uuid, namespace text, kind text, scope text, key text, endpoint text,
  moment timestamptz
) RETURNS text LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
  is_serializable boolean := current_setting('transaction_isolation') = 'serializable';
  timeout text := current_setting('lock_timeout');
  unused text;
  stored json;
  k record;
BEGIN
  -- Look. SERIALIZABLE tracks reads by index page, so there a SELECT would make unrelated keys
  -- abort each other. The INSERT below finds the row without being tracked.
  IF NOT is_serializable OR current_setting('transaction_read_only') = 'on' THEN
    SELECT * INTO k FROM django_idempotency_key WHERE id = key_id;
    IF k.completed_at IS NOT NULL AND k.expires_at > moment THEN
      RETURN json_build_array(
        json_build_array(encode(k.fingerprint, 'hex'), k.status, encode(k.result, 'hex'),
                         k.completed_at, k.expires_at, k.steps, k.created_at),
        is_serializable, NULL);
    END IF;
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
  IF k.completed_at IS NOT NULL OR k.steps <> '' THEN
    stored := json_build_array(encode(k.fingerprint, 'hex'), k.status, encode(k.result, 'hex'),
                               k.completed_at, k.expires_at, k.steps, k.created_at);
  END IF;

  -- Saving must work even if the work goes on to change its role or its search_path.
  RETURN json_build_array(stored, is_serializable, ARRAY[
    (pg_identify_object('pg_proc'::regclass, 'django_idempotency_save_v1'::regproc, 0)).schema,
    ARRAY[pg_current_xact_id()::text, k.place::text,
          current_setting('role'), current_setting('search_path')]::text]);
END $$"""

SAVE = """
CREATE OR REPLACE FUNCTION django_idempotency_save_v1(
  mark text[], new_endpoint text, new_fingerprint bytea, new_status integer, new_result bytea,
  new_completed_at timestamptz, new_expires_at timestamptz, new_steps text,
  new_created_at timestamptz
) RETURNS text LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
  current text[] := ARRAY[current_setting('role'), current_setting('search_path')];
  unused text;
BEGIN
  IF pg_current_xact_id()::text <> mark[1] THEN RETURN 'another transaction'; END IF;
  IF current <> mark[3:4] THEN
    unused := set_config('role', mark[3], true) || set_config('search_path', mark[4], true);
  END IF;
  -- By the row's physical place, because SERIALIZABLE would track a read of the index.
  UPDATE django_idempotency_key
  SET endpoint = new_endpoint, fingerprint = new_fingerprint, status = new_status,
      result = new_result, completed_at = new_completed_at, expires_at = new_expires_at,
      steps = new_steps, created_at = new_created_at
  WHERE ctid = mark[2]::tid;
  IF current <> mark[3:4] THEN
    unused := set_config('role', current[1], true) || set_config('search_path', current[2], true);
  END IF;
  RETURN CASE WHEN FOUND THEN 'saved' ELSE 'no row' END;
END $$"""


class RunSQLOnPostgreSQL(migrations.RunSQL):
    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        if schema_editor.connection.vendor == "postgresql":
            super().database_forwards(app_label, schema_editor, *states)


class Migration(migrations.Migration):
    dependencies = [("django_idempotency", "0001_initial")]

    # Going back leaves the functions, which harm nothing, for any new worker that still runs.
    operations = [
        RunSQLOnPostgreSQL(
            [SAVE, TAKE], migrations.RunSQL.noop, hints={"model_name": "idempotencykey"}
        )
    ]
