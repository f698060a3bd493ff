-- Which endpoints get an event.

create or replace function firemoot_private.audience(event_project text, event_type text) returns setof firemoot_private.endpoint
language sql stable
begin atomic
  select * from (
    select * from firemoot_private.endpoint where project = event_project
    union all
    select * from firemoot_private.endpoint where all_projects and event_project <> 'default') e
  where enabled and deleted_at is null and firemoot_private.filter_matches(events, event_type)
    and (event_type = any (events) or not exists (select from firemoot_private.event_type defined where type = event_type and opt_in));
end;

-- Whether the event is worth rendering.
create or replace function firemoot_private.is_wanted(project text, type text) returns boolean
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
  return coalesce(length(project) <= 200, false) and (
    exists (select from firemoot_private.audience(project, type))
    or exists (select from firemoot_private.setting where name = 'keep_events' and value <> 'off'));
end $$;

-- Looking endpoints up costs a writer as much as queuing does. So a watch's function holds the answer, and uses it for as
-- long as `route_version` has the value that it had then. A sequence changes at once, before its transaction commits.
create or replace function firemoot_private.invalidate_routes() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform setval('firemoot_private.route_version', (extract(epoch from clock_timestamp()) * 1000000)::bigint);
  return null;
end $$;

\ir ../endpoints/route_triggers.sql

create or replace function firemoot_private.are_routes_changing() returns boolean
language sql
return exists (
  select from pg_locks
  where relation in ('firemoot_private.endpoint'::regclass, 'firemoot_private.event_type'::regclass, 'firemoot_private.setting'::regclass)
    and database = (select oid from pg_database where datname = current_database())
    and mode = 'RowExclusiveLock' and pid is distinct from pg_backend_pid());

-- The version, and for each type the only recipient's id, format and envelope, or an empty array if there is none.
-- A type that needs more than the inbox is left out. Null if another transaction may be changing the answer.
create or replace function firemoot_private.simple_routes(event_project text, types text[]) returns jsonb
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  version constant bigint := pg_sequence_last_value('firemoot_private.route_version');
begin
  if event_project is null or current_setting('transaction_isolation') <> 'read committed' or firemoot_private.are_routes_changing() then
    return null;
  end if;
  return (
    select jsonb_build_object('version', version, 'types', jsonb_object_agg(type, route))
    from unnest(types) type, lateral (
      select coalesce(min(array[id::text, format, envelope::text]), '{}') as route
      from firemoot_private.audience(event_project, type)
      having count(*) = 0 or (count(*) = 1 and bool_and(project = event_project and not ordered))) simple
    where firemoot_private.setting_value('keep_events') = 'off' and firemoot_private.setting_value('max_payload_bytes')::int >= 800
    having count(*) > 0 and version is not null);
end $$;
