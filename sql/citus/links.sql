-- How the coordinator reads and acts on the workers' queues. Citus can do that only for shards, which it may move, so
-- each worker is a server of postgres_fdw, reached as Citus itself reaches it. Conditions are tested on the worker.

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

create or replace function firemoot_private.options_clause(options text[]) returns text
language sql immutable
return (select format('options (%s)', string_agg(format('%I %L', option_name, option_value), ', ')) from pg_options_to_table(options));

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
