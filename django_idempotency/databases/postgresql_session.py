"""What a PostgreSQL transaction holds besides its writes, all of which a commit ends."""

# The tables that it has written or locked, and its cursors. Unlike a statement's text, this sees
# a COPY, a write in a function, and what came before the claim.
TRACES = """
SELECT CASE WHEN bool_and(mode = 'RowShareLock') THEN 'lock' ELSE 'write' END, relation::text,
       pg_stat_get_xact_tuples_inserted(relation) + pg_stat_get_xact_tuples_updated(relation)
       + pg_stat_get_xact_tuples_deleted(relation)
FROM pg_locks JOIN pg_class ON pg_class.oid = relation
WHERE pid = pg_backend_pid() AND mode NOT IN ('AccessShareLock', 'SIReadLock')
  AND relkind IN ('r', 'p', 'f') AND relname <> 'django_idempotency_key'
GROUP BY relation
UNION ALL
SELECT 'cursor', name, 0 FROM pg_cursors WHERE name <> '' AND NOT is_holdable"""

# The settings that SET LOCAL may have changed. pg_settings leaves out custom ones such as
# app.tenant, so those come from the caller and from the row-level security policies that read them.
# The role is last, as it may not be allowed to set the others.
SETTINGS = r"""
SELECT name, current_setting(name) FROM (
  SELECT name FROM pg_settings WHERE source = 'session'
  UNION SELECT unnest(%s::text[] || ARRAY['role', 'search_path'])
  UNION SELECT (regexp_matches(concat(qual, with_check), 'current_setting\(''([^'']+)', 'g'))[1]
  FROM pg_policies
) AS candidates
WHERE current_setting(name, true) IS NOT NULL ORDER BY name = 'role'"""

RESTORE = """
SELECT count(set_config(name, value, true)) FROM unnest(%s::text[], %s::text[]) AS s (name, value)
WHERE current_setting(name, true) IS DISTINCT FROM value"""
