-- The extension keeps a watch in up to three triggers on its table, so that Postgres follows renames for it and a
-- schema-only dump holds it. `sql/migrations` takes the last two out of the way of other changes.
--   NAME       the row trigger. Anyone may execute its function, or owners could not add partitions.
--   NAME_seal  holds the options and the column list. Only an admin can create it, and NAME fails without it.
--   NAME_sql   never fires. Its WHEN clause holds the expressions, and its column list is `changed`.

create or replace function firemoot.watch_trigger() returns trigger
language c as 'MODULE_PATHNAME', 'watch_trigger_wrapper';
comment on function firemoot.watch_trigger is 'Used by firemoot.watch: emits a row''s change.';

create or replace function firemoot.watch_seal() returns trigger
language plpgsql as 'begin return null; end';
comment on function firemoot.watch_seal is 'Used by firemoot.watch: shows that an admin wired the table.';

create or replace function firemoot.watch_expressions(condition boolean, payload json, project text) returns boolean
language plpgsql as 'begin return false; end';
comment on function firemoot.watch_expressions(boolean, json, text) is 'Used by firemoot.watch: holds a watch''s expressions.';

create or replace function firemoot.watch_expressions(condition boolean, payload json, project text, ordering_key text)
returns boolean
language plpgsql as 'begin return false; end';
comment on function firemoot.watch_expressions(boolean, json, text, text) is
  'Used by firemoot.watch: holds the expressions of a watch with an ordering key.';

create or replace function firemoot.chat_trigger() returns trigger
language c as 'MODULE_PATHNAME', 'chat_trigger_wrapper';
comment on function firemoot.chat_trigger is 'Used by firemoot.attach_chat: emits a chat row''s events.';

-- Null if the watch has no such expression.
create or replace function firemoot_private.watch_expression(relation regclass, trigger_name text, place int) returns text
language c stable strict as 'MODULE_PATHNAME', 'watch_expression_wrapper';

create or replace function firemoot_private.trigger_columns(relation regclass, trigger_name text) returns text[]
language sql stable
return (select array_agg(attname::text order by place)
        from pg_trigger, unnest(tgattr::int2[]) with ordinality listed (number, place), pg_attribute
        where (tgrelid, tgname) = (relation, trigger_name) and (attrelid, attnum) = (tgrelid, number));

create or replace function firemoot_private.trigger_options(arguments bytea) returns jsonb
language plpgsql immutable as $$
begin
  return convert_from(rtrim(arguments, decode('00', 'hex')), 'UTF8')::jsonb;
end $$;

create or replace view firemoot_private.watch as
select options ->> 'name' as name, tgrelid::regclass as relation, left(tgname, -length('_seal')) as trigger_name, options
from (select tgrelid, tgname, firemoot_private.trigger_options(tgargs) as options
      from pg_trigger where tgfoid = 'firemoot.watch_seal'::regproc and right(tgname, 5) = '_seal' offset 0) seal;

-- The lists also hold the names that are kept for a column which may come back.
create or replace view firemoot_private.watch_definition as
select name, relation, firemoot_private.text_array(options -> 'operations') as operations,
       case when options ->> 'list' = 'columns' then listed end as columns,
       case when options ->> 'list' = 'exclude' then listed end as exclude,
       firemoot_private.trigger_columns(relation, trigger_name || '_sql')
         || firemoot_private.text_array(options -> 'changed_names') as changed,
       firemoot_private.watch_expression(relation, trigger_name, 0) as condition,
       options ->> 'event' as event,
       firemoot_private.watch_expression(relation, trigger_name, 1) as payload,
       firemoot_private.watch_expression(relation, trigger_name, 2) as project,
       options ->> 'project' as fixed_project,
       firemoot_private.watch_expression(relation, trigger_name, 3) as ordering_key,
       firemoot_private.text_array(options -> 'unlisted') as unlisted,
       firemoot_private.text_array(options -> 'given_exclude') as given_exclude,
       exists (select from pg_trigger where (tgrelid, tgname) = (relation, trigger_name) and tgenabled in ('O', 'A'))
         as enabled
from firemoot_private.watch,
     coalesce(firemoot_private.trigger_columns(relation, trigger_name || '_seal')
              || firemoot_private.text_array(options -> 'names'), '{}') listed;

create or replace function firemoot_private.as_trigger_argument(argument text) returns bytea
language sql stable
return convert_to(argument, 'UTF8') || decode('00', 'hex');

-- The triggers that emit, apart from partitions' and shards' copies.
create or replace view firemoot_private.row_trigger as
select oid as trigger_id, tgrelid::regclass as relation, tgname as trigger_name, tgdeferrable as is_deferred, tgfoid as function
from pg_trigger
where tgparentid = 0 and (tgfoid = 'firemoot.chat_trigger'::regproc or (
  tgfoid = 'firemoot.watch_trigger'::regproc and tgqual is null and tgargs in ('', firemoot_private.as_trigger_argument(tgname))));

-- Prepares the watch's expressions as a write would.
create or replace function firemoot_private.check_watch(relation regclass, trigger_name text) returns void
language c strict as 'MODULE_PATHNAME', 'check_watch_wrapper';

create or replace function firemoot_private.store_seal(relation regclass, options jsonb, listed text[]) returns void
language plpgsql as $$
begin
  execute format(
    'create or replace trigger %I after %s %s on %s for each statement %s execute function firemoot.watch_seal(%L)',
    firemoot_private.watch_trigger_name(options ->> 'name') || '_seal',
    -- Citus gives shards no TRUNCATE triggers.
    case when options ->> 'sharded' is null then 'truncate' else 'delete' end,
    'or update of ' || firemoot_private.quoted_list(firemoot_private.among(listed, firemoot_private.column_names(relation))),
    relation, case when options ->> 'sharded' is not null then 'when (false)' end, jsonb_strip_nulls(options));
end $$;

-- A row trigger that is there already is kept as it is.
create or replace function firemoot_private.store_watch(watch firemoot_private.watch_definition, author oid) returns void
language plpgsql as $$
declare
  trigger_name constant text := firemoot_private.watch_trigger_name(watch.name);
  present constant text[] := firemoot_private.column_names(watch.relation);
  -- sql/citus/shards.sql says what this is for.
  argument constant text := case when firemoot_private.is_citus_table(watch.relation) then trigger_name end;
  has_definition constant boolean :=
    num_nonnulls(watch.changed, watch.condition, watch.payload, watch.project, watch.ordering_key) > 0;
begin
  perform firemoot_private.store_seal(watch.relation, jsonb_build_object(
    'name', watch.name, 'operations', watch.operations, 'event', watch.event, 'project', watch.fixed_project,
    'list', case when watch.columns is not null then 'columns' when watch.exclude is not null then 'exclude' end,
    -- A hidden column's name stays hidden even once the column has another.
    'names', coalesce(firemoot_private.among(watch.exclude, '{}', false), firemoot_private.among(watch.columns, present, false)),
    'changed_names', firemoot_private.among(watch.changed, present, false), 'unlisted', watch.unlisted,
    'given_exclude', watch.given_exclude, 'sharded', argument,
    'definition', has_definition, 'condition', watch.condition is not null, 'payload', watch.payload is not null,
    'ordering_key', nullif(watch.ordering_key is not null, false)), coalesce(watch.columns, watch.exclude));
  if has_definition then
    perform firemoot_private.run_as(author, format(
      'create trigger %I after update %s on %s for each row
         when (false and firemoot.watch_expressions(%s, %s, %s%s)) execute function firemoot.watch_trigger(%s)',
      trigger_name || '_sql', 'of ' || firemoot_private.quoted_list(firemoot_private.among(watch.changed, present)),
      watch.relation, coalesce(watch.condition, 'null'), coalesce(watch.payload, 'null'), coalesce(watch.project, 'null'),
      ', ' || watch.ordering_key, quote_literal(argument)));
    -- So that updates do not even read the clause.
    execute format('alter table %s disable trigger %I', watch.relation, trigger_name || '_sql');
    perform firemoot_private.check_shard_expressions(watch.relation, trigger_name) where argument is not null;
  end if;
  if not exists (select from pg_trigger where (tgrelid, tgname) = (watch.relation, trigger_name)) then
    execute format('create trigger %I after %s on %s for each row execute function firemoot.watch_trigger(%s)',
                   trigger_name, array_to_string(watch.operations, ' or '), watch.relation, quote_literal(argument));
    if not watch.enabled then
      execute format('alter table %s disable trigger %I', watch.relation, trigger_name);
    end if;
  end if;
  perform firemoot_private.check_watch(watch.relation, trigger_name);
end $$;

-- The triggers are found by their names, so that it also clears up a watch that has lost a part.
create or replace function firemoot_private.remove_watch(name text) returns boolean
language plpgsql as $$
declare
  first_name constant text := firemoot_private.watch_trigger_name(name);
begin
  return firemoot_private.drop_triggers(array(
    select t.oid from pg_trigger t join pg_class on pg_class.oid = tgrelid
    where tgname in (first_name, first_name || '_seal', first_name || '_sql') and tgparentid = 0
      -- Anyone can give a trigger of their own such a name, and that must not stand in an admin's way.
      and (pg_has_role(relowner, 'usage') or tgfoid = 'firemoot.watch_seal'::regproc)));
end $$;

-- In version 0.1.0, a watch whose project comes from the row sent later columns too.
create or replace function firemoot_private.pin_columns(watch firemoot_private.watch) returns void
language plpgsql as $$
declare
  hidden constant text[] := coalesce(firemoot_private.trigger_columns(watch.relation, watch.trigger_name || '_seal'), '{}');
begin
  if not watch.options ? 'project' and watch.options -> 'payload' = 'false' and watch.options ->> 'list' is distinct from 'columns' then
    perform firemoot_private.store_seal(
      watch.relation, watch.options || jsonb_build_object('list', 'columns', 'unlisted', hidden),
      firemoot_private.among(firemoot_private.column_names(watch.relation), hidden, false));
  end if;
end $$;

create or replace function firemoot_private.run_backfill(
  relation regclass, trigger_name text, filter text, endpoint uuid, as_of timestamptz, line_position bigint)
returns bigint
language c as 'MODULE_PATHNAME', 'scan_for_backfill_wrapper';
