-- These run with the caller's rights. Each public function only passes on the caller's scope, in which the names in
-- expressions are resolved, once.

-- A watch as users see it. The names that are kept for columns which may come back are left out.
create or replace function firemoot_private.as_shown(watch firemoot_private.watch_definition)
returns firemoot_private.watch_definition
language sql stable
return (
  select (watch.name, watch.relation, watch.operations, firemoot_private.among(watch.columns, present),
          nullif(firemoot_private.among(watch.exclude, present), '{}'), firemoot_private.among(watch.changed, present),
          watch.condition, watch.event, watch.payload, watch.project, watch.fixed_project, watch.ordering_key, null, null,
          watch.enabled)::firemoot_private.watch_definition
  from firemoot_private.column_names(watch.relation) present);

create or replace view firemoot.watches as
select w.name, w.relation, w.operations, w.columns, w.exclude, w.changed, w.condition, w.event, w.payload,
       coalesce(w.project, quote_literal(w.fixed_project)) as project, w.enabled, w.ordering_key
from firemoot_private.watch_definition stored, firemoot_private.as_shown(stored) w;
comment on view firemoot.watches is 'The watched tables, with today''s names for their columns.';

create or replace function firemoot.unwatch(name text) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  was_there constant boolean := firemoot_private.remove_watch(btrim(name));
begin
  perform firemoot_private.forget_history('watch', btrim(name));
  return was_there;
end $$;
comment on function firemoot.unwatch is 'Removes a watch. False if there is none of that name.';

create or replace function firemoot_private.check_watchable(target regclass) returns void
language plpgsql as $$
declare
  class pg_class := (select c from pg_class c where oid = target);
begin
  if class.oid is null then
    perform firemoot_private.refuse(format('there is no table %s', coalesce(target::text, 'null')), 'Name a table.');
  end if;
  perform firemoot_private.check_owner(target);
  if class.relkind not in ('r', 'p') or class.relpersistence = 't'
     or class.relnamespace in ('firemoot_private'::regnamespace, 'pg_catalog'::regnamespace) then
    raise wrong_object_type using
      message = format('%s cannot be watched', target),
      hint = 'Watch an application''s ordinary or partitioned table. For a view, watch the tables under it.';
  elsif firemoot_private.is_citus_table(target) then
    perform firemoot_private.check_shardable(target);
  end if;
end $$;

-- Says which columns go out, where the caller did not list them. `before` is what the watch sent until now.
create or replace function firemoot_private.report_columns(watch firemoot_private.watch_definition, before text[]) returns void
language plpgsql as $$
declare
  added constant text := firemoot_private.quoted_list(firemoot_private.among(watch.columns, before, false));
begin
  if watch.columns is null then
    raise notice 'watch % sends these columns of %, and any that are added later: %', watch.name, watch.relation,
      firemoot_private.quoted_list(firemoot_private.among(firemoot_private.column_names(watch.relation), watch.exclude, false))
      using hint = 'Pass columns or exclude to keep one private.';
  elsif before is null then
    raise notice 'watch % sends these columns of %, and none that is added later: %', watch.name, watch.relation, added
      using hint = 'Its rows go to tenants. To take in a new column, call firemoot.watch again.';
  elsif added is not null then
    raise notice 'watch % now also sends these columns of %: %', watch.name, watch.relation, added
      using hint = 'Add a column to exclude to keep it private.';
  end if;
end $$;

create or replace function firemoot_private.create_watch(
  target regclass, watch_name text, operations text[], columns text[], exclude text[], changed text[],
  condition text, event text, payload text, project text, ordering_key text, scope firemoot_private.scope
) returns text
language plpgsql set search_path = pg_catalog, pg_temp set standard_conforming_strings = on set quote_all_identifiers = off as $$
declare
  watch firemoot_private.watch_definition;
  existing firemoot_private.watch_definition;
begin
  perform firemoot_private.check_watchable(target);
  -- Names are unique across tables, and no index can hold them to it.
  perform pg_advisory_xact_lock('firemoot_private.watch'::regclass::int, 0);

  watch.name := coalesce(btrim(watch_name), firemoot_private.default_watch_name(target));
  perform firemoot_private.check_type('name', watch.name);
  perform firemoot_private.check_users_type('the type that name gives', watch.name || '.created');
  select * into existing from firemoot_private.watch_definition where name = watch.name;
  if existing.relation <> target and not firemoot_private.has_taken_over(target, watch.name) then
    raise duplicate_object using
      message = format('the name %s belongs to a watch on %s', firemoot_private.shown(watch.name), existing.relation),
      hint = 'Pass another name, or unwatch that one first.';
  end if;

  watch.operations := firemoot_private.operation_list(operations);
  if event is not null then
    perform firemoot_private.check_users_type('event', event);
  end if;
  if num_nonnulls(columns, exclude, payload) > 1 then
    perform firemoot_private.refuse(
      'only one of columns, exclude and payload can be given', 'Each of them decides what the payload shows.');
  elsif changed is not null and 'update' <> all (watch.operations) then
    perform firemoot_private.refuse(
      'changed is given, but operations has no update', 'Add update to operations, or leave changed out.');
  end if;
  watch.relation := target; watch.event := event; watch.enabled := true;
  watch.columns := firemoot_private.listed_columns(target, 'columns', columns);
  watch.given_exclude := exclude;
  -- A deployment that repeats its call means the same columns, even if they have been renamed or dropped since.
  watch.exclude := case when (exclude, target) = (existing.given_exclude, existing.relation) then coalesce(existing.exclude, existing.unlisted)
                        else firemoot_private.listed_columns(target, 'exclude', exclude) end;
  watch.changed := firemoot_private.listed_columns(target, 'changed', changed);
  watch.condition := condition; watch.payload := payload; watch.project := project; watch.ordering_key := ordering_key;
  watch := firemoot_private.with_bound_expressions(watch, scope);

  -- A project that is a plain string is stored where the table's owner cannot change it.
  watch.fixed_project := case when project is null then 'default'
    else replace(substring(watch.project from '^''((?:[^'']|'''')*)''::text$'), '''''', '''') end;
  if watch.fixed_project is not null then
    watch.project := null;
  elsif columns is null and payload is null then
    -- A column that is added later could be a secret, and these rows go to tenants.
    watch.columns := firemoot_private.among(firemoot_private.column_names(target), watch.exclude, false);
    watch.unlisted := coalesce(watch.exclude, '{}');
    watch.exclude := null;
  end if;
  if columns is not null then
    watch.unlisted := firemoot_private.among(firemoot_private.column_names(target), watch.columns, false);
  end if;

  if existing.name is null or firemoot_private.as_shown(watch) is distinct from firemoot_private.as_shown(existing)
     or not firemoot_private.is_whole(existing) then
    perform firemoot_private.remove_watch(watch.name);
    perform firemoot_private.lock_politely(array[target], 'share row exclusive');
    perform firemoot_private.store_watch(watch, scope.author);
    perform firemoot_private.wire_children(target);
    if columns is null and payload is null then
      perform firemoot_private.report_columns(watch, existing.columns);
    end if;
  end if;
  perform firemoot_private.forget_history('watch', watch.name);
  return watch.name;
end $$;

create or replace function firemoot.watch(
  relation regclass, name text = null, operations text[] = '{insert,update,delete}',
  columns text[] = null, exclude text[] = null, changed text[] = null, condition text = null,
  event text = null, payload text = null, project text = null, ordering_key text = null
) returns text
language sql
return firemoot_private.create_watch(
  relation, name, operations, columns, exclude, changed, condition, event, payload, project, ordering_key,
  firemoot_private.callers_scope());
comment on function firemoot.watch is
  'Emits an event for each row that is written to a table. Returns the watch''s name; calling again replaces it.';
