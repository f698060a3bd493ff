-- With no event triggers, nothing can be refused or followed as it happens. What a watch cannot work out at its next write
-- fails health, and a dispatcher logs it.

-- Whether Postgres can still read the watch's expressions. Only those of a role with Firemoot's own rights are tried.
create or replace function firemoot_private.expression_problem(watch firemoot_private.watch) returns text
language plpgsql set lock_timeout = '100ms' as $$
declare
  runner constant oid := (select proowner from pg_proc where oid = watch.function);
begin
  if pg_has_role(runner, to_regrole(quote_ident(current_user)), 'usage') then
    execute (select format('select %s from %2$s as old, %2$s as new where false', concat_ws(', ', condition, payload, project, ordering_key), relation)
             from firemoot_private.watch_definition where (name, relation) = (watch.name, watch.relation));
  end if;
  return null;
exception
  when lock_not_available or insufficient_privilege then return null;
  when others then return format('Writes fail, since an expression no longer fits: %s.', sqlerrm);
end $$;

-- A watch's function outlives its table, so that a swap which drops the old table does not go unnoticed.
create or replace view firemoot_private.broken_wiring as
select relation, format('The watch "%s": %s Call firemoot.watch again, or firemoot.unwatch.', found.name, problem) as problem, found.name
from pg_proc
cross join firemoot_private.stored_watch(prosrc) own (stored)
cross join lateral (select own.stored ->> 'name') found (name)
left join firemoot_private.watch w on w.function = pg_proc.oid,
lateral (
  select format('It is not on %s.%I, which has a name that it was given, so writes there emit nothing.', relnamespace::regnamespace, relname)
  from jsonb_array_elements_text(own.stored -> 'tables') given, parse_ident(given) parts
  join pg_namespace on nspname = parts[1] join pg_class on (relnamespace, relname) = (pg_namespace.oid, parts[2]::name)
  where relkind in ('r', 'p') and pg_class.oid is distinct from w.relation::oid
  union all
  select jsonb_array_elements_text(firemoot_private.resolve_watch(own.stored, w.relation) -> 'problems')
  union all
  select format('It still runs as %s, and %s now belongs to %s.', proowner::regrole, w.relation, relowner::regrole)
  from pg_class where oid = w.relation and relowner <> proowner
  union all
  select format('Writes fail, since %s is no longer in role firemoot_admin.', proowner::regrole)
  where w.relation is not null and not has_function_privilege(proowner, 'firemoot_private.enqueue'::regproc, 'execute')
  union all
  select format('It is also on %s, which no longer inherits from its table.', w.relation)
  where exists (select from firemoot_private.watch other where other.function = w.function and other.trigger_id < w.trigger_id)
  union all
  select firemoot_private.expression_problem(w) where w.relation is not null
) problems (problem)
where pronamespace = 'firemoot_watch'::regnamespace and problem is not null
union all
select null, 'Firemoot''s functions came back from a dump without their rights. Run `firemoot install` again.', null
from pg_proc where oid = 'firemoot_private.enqueue'::regproc and proacl is null;

create or replace function firemoot_private.is_whole(watch firemoot_private.watch_definition) returns boolean
language sql security definer set search_path = pg_catalog, pg_temp
return not exists (select from firemoot_private.broken_wiring where name = watch.name)
   and not exists (select from firemoot_private.child_trigger
                   where not is_present and trigger_name = '_' || firemoot_private.watch_trigger_name(watch.name));

create or replace function firemoot_private.has_taken_over(target regclass, watch_name text) returns boolean
language sql stable set search_path = pg_catalog, pg_temp
return exists (select from firemoot_private.watch where name = watch_name and stored -> 'tables' ? target::text);

-- Notes the names that a watch's table and columns have now, and writes its function anew if they have changed.
create or replace function firemoot_private.refresh_watch(watch firemoot_private.watch) returns void
language plpgsql as $$
declare
  today constant jsonb := firemoot_private.resolve_watch(watch.stored, watch.relation);
  -- The private columns, under today's names.
  unlisted constant text[] := case when watch.stored #>> '{numbers,table}' = watch.relation::oid::text then array(
    select name from firemoot_private.live_columns(watch.relation) where watch.stored #> '{numbers,private}' @> to_jsonb(number)) end
    || firemoot_private.text_array(today -> 'unlisted');
  facts constant jsonb := firemoot_private.table_facts(watch.relation, unlisted);
  stored constant jsonb := watch.stored || facts || jsonb_build_object(
    'tables', firemoot_private.among(firemoot_private.text_array(watch.stored -> 'tables') || watch.relation::text, '{}', false),
    'exclude', firemoot_private.among(
      firemoot_private.text_array(watch.stored -> 'exclude') || firemoot_private.text_array(today -> 'exclude'), '{}', false),
    'unlisted', case when watch.stored ->> 'unlisted' is not null then firemoot_private.among(unlisted, '{}', false) end,
    'refs', (select coalesce(jsonb_object_agg(key, value || jsonb_build_object('names', case
               -- The names that it had after this one were those of a retired column.
               when value -> 'names' ? name then names[:array_position(names, name)]
               else array_remove(names || name, null) end)), '{}')
             from jsonb_each(watch.stored -> 'refs'), firemoot_private.text_array(value -> 'names') names,
                  lateral (select today -> 'moves' ->> key) moved (name)));
begin
  if today -> 'problems' = '[]' and (select count(*) from firemoot_private.watch w where w.function = watch.function) = 1 then
    perform firemoot_private.store_markers(stored, watch.relation);
    perform firemoot_private.store_function(stored, watch.relation, (select proowner from pg_proc where oid = watch.function));
  end if;
end $$;

-- Called whenever a user repeats `watch`. A watch's history is in its function, which is brought up to date.
create or replace function firemoot_private.forget_history(of_kind text, wiring_name text) returns void
language sql
begin atomic
  select firemoot_private.refresh_watch(w) from firemoot_private.watch w where name = wiring_name;
end;

-- Changes with what the watches' functions are usually made from. It also changes every ten minutes, for the rest.
create or replace function firemoot_private.wiring_digest() returns bigint
language plpgsql as $$
begin
  return hashtextextended(concat_ws(' ',
    extract(epoch from now())::bigint / 600, firemoot_private.are_routes_changing(),
    pg_sequence_last_value('firemoot_private.route_version'), pg_sequence_last_value('firemoot_private.failed_prunings'),
    (select string_agg(concat_ws(' ', tgrelid::regclass, t.xmin, c.xmin, (select sum(xmin::text::bigint) from pg_attribute where attrelid = tgrelid)),
                       ' ' order by t.oid)
     from pg_trigger t join pg_class c on c.oid = tgrelid where starts_with(tgname, '_firemoot_')),
    (select string_agg(refobjid::regprocedure::text, ' ' order by refobjid)
     from pg_statistic_ext s join pg_depend on (classid, objid, refclassid) = (s.tableoid, s.oid, 'pg_proc'::regclass)
     where stxnamespace = 'firemoot_watch'::regnamespace)), 0);
end $$;

-- A watch that cannot be refreshed now is still right, only slower.
create or replace function firemoot_private.tend_wiring() returns void
language plpgsql set standard_conforming_strings = on set quote_all_identifiers = off as $$
declare
  digest bigint := firemoot_private.wiring_digest();
  watch firemoot_private.watch;
begin
  if digest = pg_sequence_last_value('firemoot_private.tended_wiring') or not pg_try_advisory_xact_lock('firemoot_private.watch'::regclass::int, 0) then
    return;
  end if;
  for watch in select w.* from firemoot_private.watch w join pg_proc on oid = function where pg_has_role(proowner, 'usage') loop
    begin
      perform firemoot_private.refresh_watch(watch);
    exception
      when lock_not_available then digest := 0;
      when insufficient_privilege or undefined_table or undefined_column then
    end;
  end loop;
  perform setval('firemoot_private.tended_wiring', digest);
end $$;
