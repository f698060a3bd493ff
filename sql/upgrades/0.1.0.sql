\echo Use "ALTER EXTENSION firemoot UPDATE" to load this file. \quit

-- `body`, `queue` and `dead` keep their columns, so sessions that still have the library of 0.1.0 go on writing.

-- Writers queue behind a lock that is only asked for, and could deadlock with one that is held. So all that this script
-- alters is locked at once, or let go again for a while.
do $$
declare
  callers_timeout constant text := current_setting('lock_timeout');
begin
  -- No writer waits for this lock, and a long wait for it makes autovacuum give way.
  lock table firemoot_private.body, firemoot_private.attempt in share update exclusive mode;
  loop
    begin
      perform set_config('lock_timeout', '100ms', true);
      lock table firemoot_private.endpoint, firemoot_private.event_type, firemoot_private.setting, firemoot_private.dead,
        firemoot_private.lease, firemoot_private.activity;
      -- These are the watches whose columns are about to be fixed.
      execute coalesce((select 'lock table ' || string_agg(relation::text, ', ') || ' in share row exclusive mode'
                        from firemoot_private.watch where not options ? 'project'), '');
      -- This changes nothing but takes the lock. LOCK would take one on the catalogs under a view too.
      execute (select string_agg(format('alter view %s reset (security_barrier)', oid::regclass), '; ') from pg_class
               where relkind = 'v' and relnamespace in ('firemoot'::regnamespace, 'firemoot_private'::regnamespace));
      exit;
    exception when lock_not_available then
      if callers_timeout <> '0' and clock_timestamp() > statement_timestamp() + callers_timeout::interval then
        raise;
      end if;
      perform pg_sleep(0.4);
    end;
  end loop;
  perform set_config('lock_timeout', callers_timeout, true);
end $$;

-- These functions gain arguments, so they are made anew. Who may call each is noted, and put back at the end.
do $$
declare
  remade regprocedure[] := array(
    select oid from pg_proc where pronamespace = 'firemoot'::regnamespace
      and proname in ('emit', 'watch', 'create_endpoint', 'update_endpoint', 'requeue_all', 'define_event', 'dispatch_claim',
                      'dispatch_poll', 'dispatch_settle'));
begin
  perform set_config('firemoot.callers', (
    select jsonb_agg(jsonb_build_object('name', proname, 'second_type', proargtypes[1], 'acl', proacl))::text
    from pg_proc where oid = any (remade)), true);
  execute 'drop function ' || array_to_string(remade, ', ');
end $$;
drop function firemoot_private.run_backfill, firemoot_private.create_watch, firemoot_private.allowance,
  firemoot_private.retry_delay, firemoot_private.check_secret, firemoot_private.store_endpoint;

alter table firemoot_private.endpoint
  add ordered boolean not null default false,
  add has_been_ordered boolean not null default false,
  add batch_size int,
  add batch_wait interval not null default '0',
  add envelope boolean not null default true,
  add all_projects boolean not null default false,
  add older_secrets jsonb;
alter table firemoot_private.event_type add example json;
create index endpoint_all_projects on firemoot_private.endpoint (id) where all_projects;
alter table firemoot_private.lease add dispatcher uuid;
alter table firemoot_private.activity add last_settled_at timestamptz;

\ir ../operations/existing.sql
\ir ../endpoints/state_table.sql
\ir ../queue/inbox_table.sql
\ir ../queue/order_tables.sql
\ir ../queue/event_tables.sql
\ir ../queue/setback_tables.sql
\ir ../operations/chore_state.sql
\ir ../migrations/tables.sql
\ir ../access/tables.sql
\ir ../wiring/scope_type.sql
\ir ../citus/table.sql
\ir ../definitions.sql

drop function firemoot_private.queue_test, firemoot_private.check_headers(text), firemoot_private.column_list, firemoot_private.drop_chat_views,
  firemoot_private.view_expression,
  firemoot_private.bind(text, text, text), firemoot_private.bound_argument(regclass, text, text, text),
  firemoot_private.backfill_watch(text, text, uuid, text), firemoot_private.create_mapping(text, jsonb, text),
  firemoot_private.resolve_field(regclass, text, text, text, text),
  firemoot_private.resolve_entity(regnamespace, firemoot_private.chat_entity, jsonb, text),
  firemoot_private.wire_entity(text, firemoot_private.resolved_entity);
select firemoot_private.pin_columns(w) from unnest(array(select w from firemoot_private.watch w)) w;
insert into firemoot_private.endpoint_state select id from firemoot_private.endpoint;

-- What ANALYZE has copied of payloads and secrets.
delete from pg_statistic using pg_attribute, pg_class
where (starelid, staattnum) = (attrelid, attnum) and attstattarget = 0
  and pg_class.oid = attrelid and relnamespace = 'firemoot_private'::regnamespace;

do $$
declare
  change record;
begin
  for change in
    select oid, proacl, commands
    from jsonb_to_recordset(current_setting('firemoot.callers')::jsonb) old (name name, second_type oid, acl aclitem[])
    join pg_proc on pronamespace = 'firemoot'::regnamespace and proname = name
      and (name <> 'emit' or proargtypes[1] = second_type),
    lateral (
      select string_agg(format(
        case when before.grantee is null then 'revoke execute on function %s from %s;' else 'grant execute on function %s to %s%s;' end,
        oid::regprocedure, case coalesce(before.grantee, after.grantee) when 0 then 'public'
                           else coalesce(before.grantee, after.grantee)::regrole::text end,
        case when before.is_grantable then ' with grant option' end), ' ') as commands
      from aclexplode(acl) before full join aclexplode(proacl) after using (grantee)
      where before.grantee is null or after.grantee is null) differences
    where commands is not null
  loop
    execute change.commands;
    -- Postgres takes a grant in this script for the extension's own, and dumps would then leave it out.
    update pg_init_privs set initprivs = change.proacl where (classoid, objoid) = ('pg_proc'::regclass, change.oid);
  end loop;
end $$;
