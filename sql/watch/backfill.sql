-- A backfill's events all carry the time at which it began. It then waits for the table's open writers, and scans.
-- So a change that the scan misses has a later time than any of its events, and was written when the endpoint existed.

-- Other sessions do not see an endpoint until it is committed, so what they write before then never reaches it.
create or replace function firemoot_private.stop_writers(target regclass) returns void
language plpgsql as $$
declare
  tables constant regclass[] := firemoot_private.tables_under(target);
begin
  -- A watch made in this transaction has stopped them already.
  if exists (select from pg_locks where pid = pg_backend_pid() and relation = target
               and mode in ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')) then
    return;
  elsif (select sum(pg_table_size(part)) from unnest(tables) part) > pg_size_bytes('8 MB') then
    raise active_sql_transaction using
      message = format('%s is too large to backfill in a transaction that has changed an endpoint or an event type', target),
      detail = 'Other sessions cannot see that change yet, so their writes would be missed, or have to wait for the scan.',
      hint = 'Commit first, and call firemoot.backfill in a transaction of its own.';
  end if;
  perform firemoot_private.lock_politely(array[target], 'share');
end $$;

-- Keeps claims away from the ordered endpoints that may get those events until this transaction ends, or live changes
-- would be sent before the older rows of the scan. Returns the position of the scan's events in their lines.
create or replace function firemoot_private.hold_ordered_endpoints(only_endpoint uuid, only_project text, event_type text)
returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform from firemoot_private.pace
  where endpoint_id in (
    select id from firemoot_private.live_endpoint
    where ordered and coalesce(id = only_endpoint, true) and (all_projects or coalesce(project = only_project, true))
      and firemoot_private.filter_takes(events, event_type))
  for share;
  return firemoot_private.next_position();
end $$;

-- `target` is the watched table, or one of its shards.
create or replace function firemoot_private.backfill_table(
  watch firemoot_private.watch, target regclass, trigger_name text, filter text, endpoint uuid) returns bigint
language plpgsql as $$
declare
  line_position constant bigint := firemoot_private.hold_ordered_endpoints(
    endpoint, watch.options ->> 'project', firemoot_private.watch_event_type(watch.name, watch.options ->> 'event', 'insert'));
  began_at constant timestamptz := clock_timestamp();
begin
  perform firemoot_private.wait_for_writers(firemoot_private.tables_under(target)::oid[]);
  return firemoot_private.run_backfill(target, trigger_name, filter, endpoint, began_at, line_position);
end $$;

create or replace function firemoot_private.backfill_watch(
  watch_name text, filter text, endpoint uuid, scope firemoot_private.scope) returns bigint
language plpgsql set search_path = pg_catalog, pg_temp set quote_all_identifiers = off as $$
declare
  watch firemoot_private.watch;
begin
  select * into watch from firemoot_private.watch where name = btrim(watch_name);
  if not found then
    raise undefined_object using
      message = format('there is no watch %s', firemoot_private.shown(watch_name)),
      hint = 'The view firemoot.watches lists them.';
  end if;
  perform firemoot_private.check_owner(watch.relation);
  if endpoint is not null and not exists (select from firemoot.endpoints where id = endpoint) then
    raise no_data_found using
      message = format('there is no endpoint %s', endpoint), hint = 'The view firemoot.endpoints lists them.';
  end if;
  filter := coalesce(firemoot_private.bound_argument(watch.relation, 'filter', filter, scope), 'true');

  if firemoot_private.is_citus_table(watch.relation) then
    return firemoot_private.run_shard_backfill(watch.relation, watch.trigger_name, filter, endpoint);
  elsif exists (select from pg_locks where pid = pg_backend_pid() and mode = 'RowExclusiveLock'
                  and relation in ('firemoot_private.endpoint'::regclass, 'firemoot_private.event_type'::regclass)) then
    perform firemoot_private.stop_writers(watch.relation);
  end if;
  return firemoot_private.backfill_table(watch, watch.relation, watch.trigger_name, filter, endpoint);
end $$;

create or replace function firemoot.backfill(name text, filter text = null, endpoint uuid = null) returns bigint
language sql
return firemoot_private.backfill_watch(name, filter, endpoint, firemoot_private.callers_scope());
comment on function firemoot.backfill is
  'Emits a watched table''s existing rows as inserts, and returns the number of events queued.';
