-- What the rest of Firemoot asks about Citus. Without Citus there is no role, and there are no workers.

create or replace function firemoot_private.has_citus() returns boolean
language sql stable
return to_regclass('pg_catalog.pg_dist_node') is not null;

-- 'coordinator' or 'worker'. It is null until Citus has a node.
create or replace function firemoot_private.citus_role() returns text
language plpgsql stable as $$
begin
  if not firemoot_private.has_citus() then
    return null;
  end if;
  return (select case when groupid <> 0 then 'worker' when exists (select from pg_catalog.pg_dist_node) then 'coordinator' end
          from pg_catalog.pg_dist_local_group);
end $$;

-- Whether its rows are in shards: it is a distributed or a reference table, or a local one in Citus's metadata.
create or replace function firemoot_private.is_citus_table(relation regclass) returns boolean
language plpgsql stable as $$
begin
  if not firemoot_private.has_citus() then
    return false;
  end if;
  return exists (select from pg_catalog.pg_dist_partition where logicalrelid = relation);
end $$;

-- The workers that the coordinator's views and functions cover. `links.sql` makes a foreign server for each.
create or replace view firemoot_private.linked_worker as
select srvname::text as name, (select string_agg(option_value, ':' order by option_name) from pg_options_to_table(srvoptions)
                               where option_name in ('host', 'port')) as address
from pg_foreign_server where srvname ~ '^firemoot_worker_[0-9]+$' and srvowner = (
  select nspowner from pg_namespace where nspname = 'firemoot_private');

-- Changes reach workers over Citus's connections, and calls over Firemoot's own, which would not see them.
-- So a transaction may use only one of the two ways.
create or replace function firemoot_private.choose_way_to_workers(way text) returns void
language plpgsql as $$
begin
  if nullif(current_setting('firemoot.way_to_workers', true), '') <> way then
    raise active_sql_transaction using
      message = 'on Citus, one transaction cannot both change an endpoint, an event type or a setting, and act on the workers'' queues',
      hint = 'Commit the change first. Then requeue, replay, backfill or discard in a transaction of its own.';
  end if;
  perform set_config('firemoot.way_to_workers', way, true);
end $$;

-- Calls that function on each worker, and returns each result. What it does is undone if this transaction rolls back.
create or replace function firemoot_private.on_workers(function text, arguments json) returns setof json
language plpgsql as $$
declare
  worker text;
  caller json;
begin
  if not firemoot_private.has_citus() then
    return;
  end if;
  caller := firemoot_private.begin_calls();
  for worker in select name from firemoot_private.linked_worker order by name loop
    return query execute format('insert into firemoot_private.%I values ($1, $2, $3) returning result', worker || '_call')
    using function, arguments, caller;
  end loop;
end $$;

create or replace function firemoot_private.count_on_workers(function text, arguments json) returns bigint
language sql
return (select coalesce(sum(result::text::bigint), 0) from firemoot_private.on_workers(function, arguments) result);

create or replace function firemoot_private.is_true_on_a_worker(function text, arguments json) returns boolean
language sql
return (select coalesce(bool_or(result::text::boolean), false) from firemoot_private.on_workers(function, arguments) result);
