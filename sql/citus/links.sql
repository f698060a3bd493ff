-- How the coordinator reads and acts on the workers' queues. Citus can do that only for shards, which it may move, so
-- each worker is a server of postgres_fdw, reached as Citus itself reaches it. Conditions are tested on the worker.

-- Inserting a row makes the call.
create or replace view firemoot_private.local_call as
select null::text as function, null::json as arguments, null::json as caller, null::json as result;

-- postgres_fdw works in REPEATABLE READ, in which a delivery that a dispatcher moves meanwhile would fail the call.
create or replace function firemoot_private.go_on_in_read_committed() returns void
language c as 'MODULE_PATHNAME', 'go_on_in_read_committed_wrapper';

create or replace function firemoot_private.make_call() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  perform firemoot_private.go_on_in_read_committed();
  -- As a part of the caller's distributed transaction, it is seen by Citus's deadlock detector.
  perform pg_catalog.assign_distributed_transaction_id(initiator_node_identifier, transaction_number, transaction_stamp)
  from json_to_record(new.caller) caller (initiator_node_identifier int, transaction_number bigint, transaction_stamp timestamptz)
  where (pg_catalog.get_current_transaction_id()).transaction_number = 0;
  execute format('select to_json(%s(%s))', new.function::regproc, (
    select string_agg(quote_nullable(argument), ', ') from json_array_elements_text(new.arguments) argument)) into new.result;
  return new;
end $$;

create or replace trigger make_call instead of insert on firemoot_private.local_call
for each row execute function firemoot_private.make_call();

-- Each has a view named `local_` and then its name, on every node. On the coordinator `view` is then replaced by `query`,
-- in which %1$s is the rows of all nodes.
create or replace view firemoot_private.cluster_view as
select * from (values
  ('call', null, null),
  ('health', 'firemoot.health', 'select * from firemoot_private.cluster_health()'),
  ('deliveries', 'firemoot.deliveries', '%s'),
  ('attempts', 'firemoot.attempts', '%s'),
  ('events', 'firemoot.events', '%s'),
  ('blocked_keys', 'firemoot.blocked_keys', '%s'),
  ('used_keys', 'firemoot_private.used_keys', '%s'),
  ('activity', 'firemoot.activity', '
    select bucket, endpoint_id, project, sum(delivered)::bigint as delivered, sum(failed)::bigint as failed
    from (%s) nodes group by bucket, endpoint_id, project'),
  ('backlog', 'firemoot.backlog', '
    select sum(pending)::bigint as pending, sum(processing)::bigint as processing, sum(dead)::bigint as dead,
           max(oldest_due_age) as oldest_due_age
    from (%s) nodes'),
  ('endpoint_stats', 'firemoot.endpoint_stats', '
    select endpoint_id, sum(pending)::bigint as pending, sum(dead)::bigint as dead, max(oldest_pending_age) as oldest_pending_age,
           max(last_success_at) as last_success_at, max(last_error) as last_error, sum(processing)::bigint as processing
    from (%s) nodes group by endpoint_id'),
  -- An endpoint is in the worst state that any node has for it.
  ('endpoints', 'firemoot.endpoints', $query$
    select id, name, internal, project, url, description, format, events, enabled, paused, timeout, retry_schedule,
           max_in_flight, rate_limit, created_at, header_names, ordered, batch_size, batch_wait, envelope, all_projects,
           case when state <> 'disabled' and is_suspended then 'suspended' when state = 'active' and is_failing then 'failing'
                else state end as state,
           troubled.failing_since, troubled.last_error, troubled.last_error_at, troubled.held_until, revision, overlap_until
    from firemoot_private.local_endpoints left join (
      select id, bool_or(state = 'suspended') as is_suspended, bool_or(state = 'failing') as is_failing,
             min(failing_since) as failing_since, (array_agg(last_error order by last_error_at desc nulls last))[1] as last_error,
             max(last_error_at) as last_error_at, max(held_until) as held_until
      from (%s) nodes where last_error is not null or held_until is not null or state = 'suspended' group by id
    ) troubled using (id)$query$),
  ('trouble', 'firemoot.trouble', $query$
    select scope, sum(dead)::bigint as dead, max(oldest_due_age) as oldest_due_age,
           (select count(*) from firemoot.endpoints where (project = 'default') = (scope = 'default') and state = 'failing') as failing,
           (select count(*) from firemoot.endpoints where (project = 'default') = (scope = 'default') and state = 'suspended') as suspended
    from (%s) nodes group by scope order by scope$query$)
) views (name, view, query);

-- `has_copy` is whether it has the reference tables, without which it has no endpoints.
create or replace function firemoot_private.workers(out id int, out host text, out port int, out is_active boolean, out has_copy boolean)
returns setof record
language plpgsql stable as $$
begin
  if firemoot_private.citus_role() = 'coordinator' then
    return query
    select nodeid, nodename, nodeport, isactive, exists (
      select from pg_catalog.pg_dist_placement p join pg_catalog.pg_dist_shard using (shardid)
      where p.groupid = n.groupid and logicalrelid = 'firemoot_citus.shared_row'::regclass)
    from pg_catalog.pg_dist_node n where groupid <> 0 and noderole = 'primary';
  end if;
end $$;

-- The server and the user mapping that each worker should have. A later source of an option overrides an earlier one.
create or replace function firemoot_private.wanted_links(out name text, out server_options text[], out user_options text[])
returns setof record
language plpgsql stable as $$
begin
  return query
  select 'firemoot_worker_' || w.id,
         array_agg(key || '=' || value order by key) filter (where key not in ('user', 'password', 'sslpassword')),
         array_agg(key || '=' || value order by key) filter (where key in ('user', 'password', 'sslpassword'))
  from firemoot_private.workers() w, lateral (
    select distinct on (key) key, value
    from (
      select 0, * from (values ('host', w.host), ('port', w.port::text), ('dbname', current_database()), ('user', current_user),
                               ('application_name', 'firemoot'), ('connect_timeout', '3'), ('fetch_size', '1000')) fixed
      union all
      select place, pair[1], regexp_replace(coalesce(pair[2], pair[3]), $re$\\(.)$re$, $re$\1$re$, 'g')
      from (select 1, current_setting('citus.node_conninfo')
            union all
            select 2 + sign(nodeid), authinfo from pg_catalog.pg_dist_authinfo where nodeid in (0, w.id) and rolename = current_user
           ) sources (place, conninfo),
           regexp_matches(conninfo, $re$(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|(\S+))$re$, 'g') pair
      where pair[1] <> 'host'
    ) given (place, key, value)
    order by key, place desc) options
  where w.is_active and w.has_copy
  group by w.id;
end $$;

-- An update of the extension puts the views back as they are without Citus.
create or replace function firemoot_private.are_links_current() returns boolean
language plpgsql stable as $$
begin
  return exists (select from pg_depend where (refclassid, refobjid) = ('pg_proc'::regclass, 'firemoot_private.cluster_health'::regproc))
    and not exists (
      select from firemoot_private.wanted_links() wanted
      full join (select name, srvoptions, umoptions from firemoot_private.linked_worker
                 join pg_foreign_server s on srvname = name left join pg_user_mapping on umserver = s.oid) present using (name)
      where (server_options, user_options) is distinct from (srvoptions, umoptions));
end $$;

-- The views raise this error, since a part of the cluster would pass for the whole.
create or replace function firemoot_private.covers_all_workers() returns boolean
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
  if exists (select from firemoot_private.workers()
             where is_active and has_copy and 'firemoot_worker_' || id not in (select name from firemoot_private.linked_worker)) then
    raise object_not_in_prerequisite_state using
      message = 'a Citus worker has been added, and Firemoot''s views do not cover it yet',
      hint = 'A running dispatcher mends that within 10 s. Without one, run SELECT firemoot.dispatch_workers() as a superuser.';
  end if;
  return true;
end $$;

create or replace function firemoot_private.options_clause(options text[]) returns text
language sql immutable
return (select format('options (%s)', string_agg(format('%I %L', option_name, option_value), ', ')) from pg_options_to_table(options));

create or replace function firemoot_private.point_views_at(workers text[]) returns void
language plpgsql as $$
declare
  covering firemoot_private.cluster_view;
begin
  for covering in select * from firemoot_private.cluster_view where view is not null loop
    execute format('create or replace view %s as ', covering.view) || format(covering.query, (
      select format('select * from (%s) nodes where firemoot_private.covers_all_workers()',
                    string_agg(format('select * from firemoot_private.%I', node || '_' || covering.name), ' union all '))
      from unnest('local'::text || workers) node));
  end loop;
end $$;

-- The links belong to the extension, so they go with it, and no dump holds their passwords.
create or replace function firemoot_private.link_workers() returns void
language plpgsql set "citus.enable_ddl_propagation" = off set client_min_messages = warning as $$
declare
  link record;
  name text;
begin
  create extension if not exists postgres_fdw with schema pg_catalog;
  perform firemoot_private.point_views_at('{}');
  for link in select * from firemoot_private.linked_worker loop
    for name in select v.name from firemoot_private.cluster_view v loop
      execute format('alter extension firemoot drop foreign table firemoot_private.%I', link.name || '_' || name);
    end loop;
    execute format('alter extension firemoot drop server %1$I; drop server %1$I cascade', link.name);
  end loop;

  for link in select * from firemoot_private.wanted_links() loop
    execute format('create server %1$I foreign data wrapper postgres_fdw %2$s; alter extension firemoot add server %1$I',
                   link.name, firemoot_private.options_clause(link.server_options));
    begin
      execute format('create user mapping for current_user server %I %s', link.name, firemoot_private.options_clause(link.user_options));
    exception when others then
      -- The error's context would show the password.
      raise using errcode = sqlstate, message = sqlerrm;
    end;
    for name in select v.name from firemoot_private.cluster_view v loop
      execute format(
        'create foreign table firemoot_private.%1$I (%2$s) server %3$I options (table_name %4$L);
         alter extension firemoot add foreign table firemoot_private.%1$I',
        link.name || '_' || name,
        (select string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' order by attnum)
         from pg_attribute where attrelid = format('firemoot_private.local_%s', name)::regclass and attnum > 0),
        link.name, 'local_' || name);
    end loop;
  end loop;
  perform firemoot_private.point_views_at(array(select w.name from firemoot_private.linked_worker w order by w.name));
end $$;

-- Whatever first needs the cluster sets it up, or finds its new nodes: a change, a watch, a call or a dispatcher.
create or replace function firemoot_private.join_cluster() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if firemoot_private.citus_role() = 'coordinator' and not firemoot_private.are_links_current() then
    perform pg_advisory_xact_lock('firemoot_citus.shared_row'::regclass::int, 0);
    perform firemoot_private.start_sharing() where not firemoot_private.is_citus_table('firemoot_citus.shared_row');
    perform firemoot_private.link_workers() where not firemoot_private.are_links_current();
  end if;
end $$;

-- Returns the id of this distributed transaction, or null where there are no workers to call.
create or replace function firemoot_private.begin_calls() returns json
language plpgsql as $$
begin
  if firemoot_private.citus_role() is distinct from 'coordinator' then
    return null;
  elsif current_setting('firemoot.way_to_workers', true) is distinct from 'calls' then
    perform firemoot_private.join_cluster();
    perform firemoot_private.choose_way_to_workers('calls');
    -- This makes it a distributed transaction.
    lock table firemoot_citus.shared_row in access share mode;
  end if;
  return to_json(pg_catalog.get_current_transaction_id());
end $$;

create or replace function firemoot.dispatch_workers(out host text, out port int) returns setof record
language plpgsql security definer set search_path = pg_catalog, pg_temp set lock_timeout = '500ms' as $$
begin
  begin
    perform firemoot_private.join_cluster();
  exception when others then
    raise warning 'the coordinator''s views cannot be made to cover the workers for now: %', sqlerrm;
  end;
  return query select w.host, w.port from firemoot_private.workers() w where is_active and has_copy;
end $$;
comment on function firemoot.dispatch_workers is 'For the dispatcher: the Citus workers that have queues of their own.';
