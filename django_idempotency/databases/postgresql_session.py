"""What a PostgreSQL transaction holds besides its writes, all of which a commit ends."""

# The tables that it has written or locked, its advisory locks and its cursors. Unlike a statement's
# text, this sees a COPY, a write in a function, and what came before the claim.
TRACES = """
SELECT CASE WHEN bool_and(mode = 'RowShareLock') THEN 'lock' ELSE 'write' END, relation::text,
       pg_stat_get_xact_tuples_inserted(relation) + pg_stat_get_xact_tuples_updated(relation)
       + pg_stat_get_xact_tuples_deleted(relation)
FROM pg_locks JOIN pg_class ON pg_class.oid = relation
WHERE pid = pg_backend_pid() AND mode NOT IN ('AccessShareLock', 'SIReadLock')
  AND relkind IN ('r', 'p', 'f') AND relname <> 'django_idempotency_key'
GROUP BY relation
UNION ALL
SELECT 'advisory', concat(classid, ' ', objid), 0 FROM pg_locks
WHERE pid = pg_backend_pid() AND locktype = 'advisory'
UNION ALL
SELECT 'cursor', name, 0 FROM pg_cursors WHERE name <> '' AND NOT is_holdable"""

# PostgreSQL cannot list custom settings such as app.tenant. These are the ones that the project's
# row-level security policies and functions mention. The version changes when one is created.
NAMES = r"""
SELECT DISTINCT
  (regexp_matches(source, '(?:current_setting|set_config) *\( *''(\w+\.[\w.]+)', 'gi'))[1]
FROM (
  SELECT concat(qual, with_check) FROM pg_policies
  UNION ALL SELECT prosrc FROM pg_proc WHERE pronamespace <> 'pg_catalog'::regnamespace
) AS sources (source)"""
CATALOG_VERSION = "SELECT (SELECT max(oid) FROM pg_policy), (SELECT max(oid) FROM pg_proc)"

# The settings that SET LOCAL may have changed.
SETTINGS = """
SELECT name, current_setting(name) FROM (
  SELECT name FROM pg_settings WHERE source = 'session'
  UNION SELECT unnest(%s::text[] || ARRAY['role', 'search_path'])
) AS candidates
WHERE current_setting(name, true) IS NOT NULL"""

RESTORE = """
SELECT count(set_config(name, value, true)) FROM unnest(%s::text[], %s::text[]) AS s (name, value)
WHERE current_setting(name, true) IS DISTINCT FROM value"""
