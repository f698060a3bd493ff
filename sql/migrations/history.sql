-- Which tables and columns the wiring reads, and which of their former names now belong to others.

-- Column 0 is the table itself. A column that a watch only hides is not `is_read`.
-- A watch on a Citus table is left out: lifting it takes a superuser, and Citus lets only one role change a table in a transaction.
create or replace view firemoot_private.wiring_use as
select 'watch' as kind, options ->> 'name' as wiring, '' as entity, refobjid as relation, refobjsubid as column_number,
       part.oid <> seal.oid or refobjsubid = 0 or options ->> 'list' = 'columns' as is_read,
       part.oid <> seal.oid as is_in_expression
from pg_depend
join pg_trigger part on (classid, objid, refclassid, refobjid) = (part.tableoid, part.oid, 'pg_class'::regclass, part.tgrelid)
join pg_trigger seal on (seal.tgrelid, seal.tgname) = (part.tgrelid, regexp_replace(part.tgname, '_sql$', '_seal')::name)
cross join lateral (select firemoot_private.trigger_options(seal.tgargs) where seal.tgfoid = 'firemoot.watch_seal'::regproc
                    offset 0) stored (options)
where not options ? 'sharded'
union all
select 'chat', mapping, entity, refobjid, refobjsubid, true, true
from pg_depend
join pg_rewrite on (classid, objid, refclassid) = (pg_rewrite.tableoid, pg_rewrite.oid, 'pg_class'::regclass)
join firemoot_private.chat_source on view = ev_class and view <> refobjid;

-- `successor` is the table that now has the name, or that has a column of that name. A view under a table's old name only
-- serves old readers, and a column that an expression reads already has a meaning of its own.
create or replace view firemoot_private.takeover as
select f.*, successor.oid::regclass as successor, successor.relowner = retired.relowner as has_same_owner
from firemoot_private.former_name f
join pg_class retired on retired.oid = f.relation
join pg_class successor on successor.oid = case
  when column_number = 0 then (select c.oid from pg_class c join pg_namespace n on n.oid = c.relnamespace
                               where (n.nspname, c.relname) = (f.schema_name::name, f.name::name) and c.oid <> f.relation
                                 and c.relkind in ('r', 'p', retired.relkind))
  else (select attrelid from pg_attribute
        where (attrelid, attname) = (f.relation, f.name::name) and attnum <> column_number and not exists (
          select from firemoot_private.wiring_use u
          where (u.kind, u.wiring, u.relation, u.column_number) = (f.kind, f.wiring, attrelid, attnum) and is_in_expression)) end
where exists (select from firemoot_private.wiring_use u
              where (u.kind, u.wiring, u.relation) = (f.kind, f.wiring, f.relation) and f.column_number in (0, u.column_number));

create or replace function firemoot_private.wiring_title(kind text, wiring text) returns text
language sql immutable
return format(case kind when 'watch' then 'watch "%s"' else 'chat mapping "%s"' end, wiring);

create or replace function firemoot_private.describe_takeover(t firemoot_private.takeover) returns text
language sql stable
return format('%s stays with %s, although %s now has the name that it was given. Call firemoot.%s again to say which is meant.',
  firemoot_private.wiring_title(t.kind, t.wiring), pg_describe_object('pg_class'::regclass, t.relation, t.column_number),
  case when t.column_number = 0 then format('another table, %s,', t.successor) else format('another column, %I,', t.name) end,
  case t.kind when 'watch' then 'watch' else 'attach_chat' end);

-- For wiring that a user has just made anew, or removed.
create or replace function firemoot_private.forget_history(of_kind text, wiring_name text) returns void
language sql security definer set search_path = pg_catalog, pg_temp
begin atomic  -- noqa: PRS
  delete from firemoot_private.lifted where (kind, wiring) = (of_kind, wiring_name);
  delete from firemoot_private.former_name where (kind, wiring) = (of_kind, wiring_name);
end;

create or replace function firemoot_private.is_lifted(of_kind text, wiring_name text) returns boolean
language sql stable security definer set search_path = pg_catalog, pg_temp
return exists (select from firemoot_private.lifted
               where (kind, wiring) = (of_kind, wiring_name) and lifted_at = now());

-- Whether that table now has the name that the watch's table had.
create or replace function firemoot_private.has_taken_over(target regclass, watch_name text) returns boolean
language sql stable security definer set search_path = pg_catalog, pg_temp
return exists (select from firemoot_private.takeover
               where (kind, wiring, column_number) = ('watch', watch_name, 0) and successor = target);

create or replace function firemoot_private.is_whole(watch firemoot_private.watch_definition) returns boolean
language sql stable
return not exists (select from firemoot_private.child_trigger
                   where not is_present and trigger_name = firemoot_private.watch_trigger_name(watch.name))
   and (select bool_and(options ? 'sharded' = firemoot_private.is_citus_table(relation)) from firemoot_private.watch w where w.name = watch.name);

create or replace view firemoot_private.broken_wiring as
select relation, format('Writes to %s fail, since a part of its watch is gone or was made by hand. '
                        'Call firemoot.watch again.', relation) as problem
from firemoot_private.row_trigger t
where not is_deferred
  and not exists (select from firemoot_private.child_trigger c where (c.relation, c.trigger_name) = (t.relation, t.trigger_name))
  and not exists (select from firemoot_private.watch w
                  where (w.relation, w.trigger_name) = (t.relation, t.trigger_name) and starts_with(w.trigger_name, 'firemoot_')
                    and (not (options -> 'definition')::boolean or exists (
                      select from pg_trigger where (tgrelid, tgname) = (t.relation, t.trigger_name || '_sql'))))
union all
select relation, format('Writes to %s fail, since a part of its chat mapping is gone or its tables have several owners. '
                        'Call firemoot.attach_chat again.', relation)
from firemoot_private.chat_wire w
where (select array_agg(s.entity) @> array[w.entity, 'channels', 'messages'] and count(distinct relowner) = 1
       from firemoot_private.chat_source s join pg_class on oid = s.relation
       where s.mapping = w.mapping) is not true
union all
select relation, format('Chat writes fail, since %s forces row security on its owner.', relation)
from firemoot_private.chat_source where relation in (select relation from firemoot_private.hidden_from_owner)
union all
select relation, 'The ' || firemoot_private.describe_takeover(t) from firemoot_private.takeover t
union all
select null, format('The %s has had no %s since view %I.%I was dropped. Create it again, or call firemoot.attach_chat.',
                    firemoot_private.wiring_title(kind, wiring), entity, schema_name, table_name)
from firemoot_private.lifted where was_view and wiring in (select mapping from firemoot_private.chat_source);
