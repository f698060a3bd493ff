-- Endpoints, event types and settings are changed on the coordinator, which copies each change into `shared_row` in the
-- same transaction. A trigger on a worker's copy of that table makes the change in the worker's own tables. So writers
-- and claims read only plain local tables, and never pass through Citus's planner.

-- Chat is only on the coordinator, and the others describe one server.
create or replace function firemoot_private.is_local_setting(name text) returns boolean
language sql immutable
return starts_with(name, 'unread_reminder_') or name in ('allowed_publications', 'position_origin', 'pruning_error', 'has_shared_rows');

create or replace function firemoot_private.start_sharing() returns void
language plpgsql set datestyle = iso set intervalstyle = postgres set "citus.enable_unsafe_triggers" = on as $$
begin
  perform pg_catalog.create_reference_table('firemoot_citus.shared_row');
  insert into firemoot_citus.shared_row
  select 'endpoint', id::text, endpoint::text from firemoot_private.endpoint where deleted_at is null
  union all
  select 'event_type', type, event_type::text from firemoot_private.event_type
  union all
  select 'setting', name, value from firemoot_private.setting where not firemoot_private.is_local_setting(name);
end $$;

-- Citus passes a SET LOCAL on to every connection of the transaction, but forgets it when its savepoint is released.
create or replace function firemoot_private.is_in_savepoint() returns boolean
language c as 'MODULE_PATHNAME', 'is_in_savepoint_wrapper';

-- Citus has a connection to a worker for each role, and only the one that carries a change sees it before the commit.
-- A writer on any other would leave the new recipient out, so this setting makes it fail.
create or replace function firemoot_private.announce_route_change() returns void
language plpgsql set "citus.propagate_set_commands" = 'local' as $$
begin
  set local firemoot.has_stale_routes = on;
  perform set_config('firemoot.has_stale_routes', 'off', true);
  if firemoot_private.is_in_savepoint() then
    perform set_config('firemoot.has_unannounced_routes', 'on', true), firemoot_private.check_at_commit();
  end if;
end $$;

-- At commit, it is too late to tell which came first.
create or replace function firemoot_private.check_route_change() returns void
language plpgsql as $$
begin
  if current_setting('firemoot.has_unannounced_routes', true) = 'on' and exists (
    select from firemoot_private.watch w, pg_locks l
    where w.options ? 'sharded' and (l.pid, l.mode) = (pg_backend_pid(), 'RowExclusiveLock')
      and l.relation = any (firemoot_private.tables_under(w.relation)::oid[])
  ) then
    raise active_sql_transaction using
      message = 'this transaction has changed who gets events inside a savepoint, and has also written to a watched Citus table',
      hint = 'Commit the change in a transaction of its own.';
  end if;
end $$;

create or replace function firemoot_private.share(of_kind text, of_key text, new_content text, changes_routes boolean = false) returns void
language plpgsql as $$
begin
  if firemoot_private.citus_role() is null or current_setting('firemoot.is_taking_shared_rows', true) = 'on' then
    return;
  elsif firemoot_private.citus_role() = 'worker' then
    -- What a server had of its own before it became a worker can still be removed there.
    if new_content is null and not exists (select from firemoot_citus.shared_row where (kind, key) = (of_kind, of_key)) then
      return;
    end if;
    raise feature_not_supported using
      message = 'this is a Citus worker, so endpoints, event types and settings cannot be changed here', hint = 'Connect to the coordinator.';
  end if;
  perform firemoot_private.choose_way_to_workers('changes');
  -- The extension's owner then writes over the connection that has the change.
  perform set_config('citus.multi_shard_modify_mode', 'sequential', true);
  perform firemoot_private.join_cluster();
  perform firemoot_private.announce_route_change() where changes_routes;
  -- Citus would put VALUES into the text of its statement, where a worker's log could show a secret.
  insert into firemoot_citus.shared_row select of_kind, of_key, content from unnest(array[new_content]) content
  on conflict (kind, key) do update set content = excluded.content;
end $$;

create or replace function firemoot_private.share_change() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp set datestyle = iso set intervalstyle = postgres as $$
begin
  if tg_table_name = 'event_type' then
    perform firemoot_private.share('event_type', coalesce(new.type, old.type), case when tg_op <> 'DELETE' then new::text end, true);
  elsif tg_table_name = 'setting' then
    perform firemoot_private.share('setting', name, new.value, name = 'keep_events')
    from coalesce(new.name, old.name) name where not firemoot_private.is_local_setting(name);
  -- Each node prunes its own tombstones, and a new revision alone only concerns its own dispatchers.
  elsif old.deleted_at is null and to_jsonb(new) - 'revision' is distinct from to_jsonb(old) - 'revision' then
    perform firemoot_private.share('endpoint', new.id::text, case when new.deleted_at is null then new::text end,
      (old.format, old.events, old.enabled, old.ordered, old.envelope, old.all_projects)
        is distinct from (new.format, new.events, new.enabled, new.ordered, new.envelope, new.all_projects));
  end if;
  return null;
end $$;

create or replace trigger share_change after insert or update on firemoot_private.endpoint
for each row when (firemoot_private.has_citus()) execute function firemoot_private.share_change();
create or replace trigger share_change after insert or update or delete on firemoot_private.event_type
for each row when (firemoot_private.has_citus()) execute function firemoot_private.share_change();
create or replace trigger share_change after insert or update or delete on firemoot_private.setting
for each row when (firemoot_private.has_citus()) execute function firemoot_private.share_change();

create or replace function firemoot_private.take_shared_row(kind text, key text, content text) returns void
language plpgsql set "firemoot.is_taking_shared_rows" = on as $$
begin
  case
    when kind = 'endpoint' and content is null then
      perform firemoot.delete_endpoint(key::uuid);
    when kind = 'endpoint' then
      if not firemoot_private.add_endpoint(content::firemoot_private.endpoint) then
        perform firemoot_private.store_endpoint(content::firemoot_private.endpoint);
      end if;
    when kind = 'event_type' then
      delete from firemoot_private.event_type where type = key;
      insert into firemoot_private.event_type select (content::firemoot_private.event_type).* where content is not null;
    when kind = 'setting' then
      perform firemoot.configure(key, content);
    when kind = 'suspension' and content = 'true' then
      -- The coordinator has announced it.
      update firemoot_private.endpoint_state set suspended_at = now(), held_until = null
      where endpoint_id = key::uuid and suspended_at is null;
      perform firemoot_private.wake(key::uuid, now());
    when kind = 'suspension' then
      perform firemoot_private.resume(key::uuid);
  end case;
end $$;

create or replace function firemoot_private.take_shared_change() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp set log_min_error_statement = panic as $$
begin
  if firemoot_private.citus_role() = 'worker' then
    perform firemoot_private.take_shared_row(new.kind, new.key, new.content);
    perform set_config('firemoot.has_stale_routes', 'off', true);
  end if;
  return null;
end $$;

-- Citus may keep a new worker's copy up to date by logical replication, in which only such a trigger fires.
create or replace trigger take_shared_change after insert or update on firemoot_citus.shared_row
for each row execute function firemoot_private.take_shared_change();
alter table firemoot_citus.shared_row enable always trigger take_shared_change;

-- Citus copies a table's rows to a new worker before its triggers, so that worker then takes all of them.
create or replace function firemoot_private.take_all_shared_rows(copy regclass) returns void
language plpgsql set "firemoot.is_taking_shared_rows" = on as $$
begin
  -- Endpoints may have swapped names while it was away.
  update firemoot_private.endpoint set name = null where name is not null;
  execute format('select firemoot_private.take_shared_row(kind, key, content) from %s order by kind', copy);
  insert into firemoot_private.setting values ('has_shared_rows', 'true') on conflict do nothing;
  perform firemoot_private.note_position_origin();
  -- firemoot.mute reaches a worker as a SET, in the writer's own role.
  if not has_parameter_privilege('firemoot_admin', 'firemoot.muted', 'set') then
    grant set on parameter firemoot.muted to firemoot_admin;  -- noqa: PRS
  end if;
end $$;

-- A writer calls this before it reads the endpoints, since it would otherwise find none and queue nothing.
create or replace function firemoot_private.require_shared_rows() returns void
language plpgsql stable as $$
begin
  if firemoot_private.citus_role() = 'worker' and firemoot_private.is_citus_table('firemoot_citus.shared_row')
     and not exists (select from firemoot_private.setting where name = 'has_shared_rows') then
    raise object_not_in_prerequisite_state using
      message = 'this Citus worker has no copy of Firemoot''s endpoints yet', hint = 'Call replicate_reference_tables() on the coordinator.';
  end if;
end $$;
