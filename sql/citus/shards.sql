-- Watches on Citus's tables. Citus copies a watch's triggers to each shard, under other names, so there they find each
-- other by an argument: the row trigger's own name. A shard's watch reads no other table's catalog, because another
-- connection of the same transaction may have that locked.

create or replace function firemoot_private.check_shard_owner(target regclass) returns void
language plpgsql as $$
declare
  owner constant regrole := (select relowner from pg_class where oid = target);
begin
  if not has_function_privilege(owner, 'firemoot.watch_seal'::regproc, 'execute') then
    raise insufficient_privilege using
      message = format('the owner of %s must be a firemoot admin, for it to have a watch', target),
      detail = 'Citus makes a moved shard''s triggers as its owner.', hint = format('Run: GRANT firemoot_admin TO %s;', owner);
  end if;
end $$;

create or replace function firemoot_private.check_shardable(target regclass) returns void
language plpgsql as $$
begin
  if firemoot_private.citus_role() = 'worker' then
    raise feature_not_supported using
      message = format('this is a Citus worker, so %s cannot be watched from here', target), hint = 'Connect to the coordinator.';
  end if;
  perform firemoot_private.check_shard_owner(target);
  perform firemoot_private.join_cluster();
end $$;

create or replace function firemoot_private.check_shard_expressions(target regclass, trigger_name text) returns void
language plpgsql as $$
declare
  reader constant regprocedure := (
    select min(p.oid) from pg_trigger t
    join pg_depend on (classid, objid, refclassid) = (t.tableoid, t.oid, 'pg_proc'::regclass)
    join pg_proc p on p.oid = refobjid
    where (tgrelid, tgname) = (target, trigger_name || '_sql') and provolatile <> 'i' and pronamespace <> 'firemoot'::regnamespace
      and prolang not in (select oid from pg_language where lanname in ('c', 'internal')));
begin
  if reader is not null then
    raise feature_not_supported using
      message = format('a watch on a Citus table cannot call %s, which is not immutable', reader),
      detail = 'It would run on a shard, where reading another distributed table fails the write.',
      hint = 'Use the row''s own columns, or mark the function IMMUTABLE if it reads no table.';
  elsif exists (select from generate_series(0, 3) place
                where strpos(firemoot_private.watch_expression(target, trigger_name, place), 'current_setting(') > 0) then
    raise feature_not_supported using
      message = 'a watch on a Citus table cannot call current_setting', detail = 'A session''s settings do not reach the workers.',
      hint = 'Store the value in a column of the row.';
  end if;
end $$;

-- `emits` is false for all but one copy of a replicated shard, and while a move replays changes on a new one.
-- A shard that this transaction has made may not be in the metadata that this connection sees.
create or replace function firemoot_private.shard_facts(name text, out logical oid, out logical_name text, out emits boolean)
language plpgsql stable as $$
declare
  id constant bigint := substring(name from '_([0-9]{1,18})$');
  own_group constant int := (select groupid from pg_catalog.pg_dist_local_group);
begin
  logical := (select logicalrelid from pg_catalog.pg_dist_shard where shardid = id);
  -- Citus shortens a long name.
  logical_name := coalesce((select relname from pg_class where oid = logical and octet_length(name) >= 60), regexp_replace(name, '_[0-9]+$', ''));
  emits := (select (bool_or(groupid = own_group) and min(groupid) < own_group) is not true
            from pg_catalog.pg_dist_placement where shardid = id)
    and not (current_setting('session_replication_role') = 'replica'
             and (select starts_with(backend_type, 'logical replication') from pg_stat_get_activity(pg_backend_pid())));
end $$;

create or replace function firemoot_private.backfill_local_shards(watch_name text, filter text, endpoint uuid) returns bigint
language plpgsql as $$
declare
  watch constant firemoot_private.watch := (select w from firemoot_private.watch w where name = watch_name);
  shard record;
  queued bigint := 0;
begin
  for shard in
    select tgrelid::regclass as relation, tgname::text as trigger_name
    from pg_trigger join pg_catalog.pg_dist_placement on shardid::text = substring(tgname from '_([0-9]+)$')
    where tgfoid = 'firemoot.watch_trigger'::regproc and tgqual is null and tgparentid = 0
      and tgargs = firemoot_private.as_trigger_argument(watch.trigger_name) and tgrelid <> watch.relation
      and groupid = (select groupid from pg_catalog.pg_dist_local_group)
  loop
    queued := queued + firemoot_private.backfill_table(watch, shard.relation, shard.trigger_name, filter, endpoint);
  end loop;
  return queued;
end $$;

-- Each node scans its own shards, so that a row's events stay in one queue.
create or replace function firemoot_private.backfill_shards(target regclass, trigger_name text, filter text, endpoint uuid)
returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  watch_name constant text := (select name from firemoot_private.watch w where (w.relation, w.trigger_name) = (target, backfill_shards.trigger_name));
begin
  if firemoot_private.citus_role() = 'worker' then
    raise feature_not_supported using message = 'this is a Citus worker, so it cannot backfill every shard', hint = 'Connect to the coordinator.';
  elsif strpos(filter, 'current_setting(') > 0 then
    raise feature_not_supported using
      message = 'the filter for a Citus table cannot call current_setting', detail = 'A session''s settings do not reach the workers.',
      hint = 'Write the value into the filter.';
  elsif exists (select from pg_locks where pid = pg_backend_pid() and relation = target and mode <> 'AccessShareLock') then
    raise active_sql_transaction using
      message = format('%s cannot be backfilled in a transaction that has changed it or its watch', target),
      detail = 'The workers cannot see that change yet.', hint = 'Commit first, and call firemoot.backfill in a transaction of its own.';
  end if;
  -- A shard move needs this lock, so none can pass from a node that has yet to be scanned to one that has been.
  perform set_config('citus.enable_ddl_propagation', 'off', true);
  execute format('lock table %s in share update exclusive mode', target);
  perform set_config('citus.enable_ddl_propagation', 'on', true);
  return firemoot_private.backfill_local_shards(watch_name, filter, endpoint)
         + firemoot_private.count_on_workers('firemoot_private.backfill_local_shards', json_build_array(watch_name, filter, endpoint));
end $$;

-- It checks that the caller owns the table, and then calls backfill_shards as a superuser.
create or replace function firemoot_private.run_shard_backfill(relation regclass, trigger_name text, filter text, endpoint uuid)
returns bigint
language c as 'MODULE_PATHNAME', 'backfill_shards_wrapper';

create or replace function firemoot_private.mute_shards(is_muted boolean, for_session boolean) returns void
language plpgsql set "citus.propagate_set_commands" = 'local' as $$
begin
  if not exists (select from firemoot_private.watch where firemoot_private.is_citus_table(relation)) then
    return;
  elsif for_session then
    raise feature_not_supported using
      message = 'a whole session cannot be muted, since some watches are on Citus''s tables', hint = 'Call firemoot.mute() in each transaction.';
  elsif firemoot_private.is_in_savepoint() then
    raise feature_not_supported using
      message = 'mute and unmute cannot be called inside a savepoint, since some watches are on Citus''s tables',
      hint = 'Call it outside any savepoint, nested transaction or block with an EXCEPTION clause.';
  end if;
  execute format('set local firemoot.muted = %s', is_muted::text);
end $$;

-- A watch on a Citus table cannot be lifted out of a migration's way. Postgres would refuse too, with no advice.
create or replace function firemoot_private.guard_sharded_watches(target regclass, change text, column_name text) returns void
language plpgsql as $$
declare
  watch firemoot_private.watch;
begin
  for watch in select * from firemoot_private.watch where relation = target and options ? 'sharded' loop
    if change = 'rename' and firemoot_private.citus_role() = 'coordinator' then
      raise warning 'firemoot''s watch "%" stays with this Citus table, and will not pass to another that takes its name', watch.name;
    elsif change in ('retype column', 'drop column') and exists (
      select from pg_trigger t
      join pg_depend on (classid, objid, refobjid) = (t.tableoid, t.oid, tgrelid)
      join pg_attribute on (attrelid, attnum) = (refobjid, refobjsubid)
      where tgrelid = target and starts_with(tgname, watch.trigger_name) and attname = column_name
    ) then
      raise dependent_objects_still_exist using
        message = format('firemoot''s watch "%s" names column %I of %s, and was made for Citus', watch.name, column_name, target),
        hint = 'In one transaction, call firemoot.unwatch, change the column, and call firemoot.watch again.';
    end if;
  end loop;
end $$;

create or replace function firemoot_private.guard_shards() returns event_trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  changed record;
  grantee text;
begin
  if not firemoot_private.has_citus() then
    return;
  end if;
  for changed in
    select object_type, objid, tgname, tgfoid, tgnargs, tgrelid::regclass as relation
    from pg_event_trigger_ddl_commands() left join pg_trigger t on (t.tableoid, t.oid) = (classid, objid)
  loop
    if changed.object_type = 'table' and changed.objid::regclass::text ~ '^firemoot_citus[.]shared_row_[0-9]+$' then
      -- Default privileges may have opened the new copy, and it holds secrets.
      for grantee in select distinct case acl.grantee when 0 then 'public' else acl.grantee::regrole::text end
                     from pg_default_acl, aclexplode(defaclacl) acl where acl.grantee <> defaclrole loop
        execute format('revoke all on %s from %s', changed.objid::regclass, grantee);
      end loop;
      perform firemoot_private.take_all_shared_rows(changed.objid)
      where firemoot_private.citus_role() = 'worker' and exists (select from pg_trigger where tgrelid = changed.objid and tgenabled = 'A');
    elsif changed.object_type = 'table' then
      perform firemoot_private.check_shard_owner(relation) from firemoot_private.watch
      where relation = changed.objid and firemoot_private.is_citus_table(relation);
    -- A shard and its triggers end in the same number.
    elsif substring(changed.tgname from '_([0-9]+)$') = substring(changed.relation::text from '_([0-9]+)"?$')
          and (changed.tgfoid = 'firemoot.chat_trigger'::regproc or (changed.tgfoid = 'firemoot.watch_trigger'::regproc and changed.tgnargs = 0)) then
      raise feature_not_supported using
        message = format('%s has a firemoot watch or chat mapping, so Citus cannot take it over as it is',
                         regexp_replace(changed.relation::text, '_[0-9]+("?)$', $re$\1$re$)),
        detail = 'Distributing a table does that, and so does a foreign key between it and a reference table.',
        hint = 'Call firemoot.unwatch first, and firemoot.watch again afterwards. Chat''s tables must stay out of Citus.';
    end if;
  end loop;
end $$;

drop event trigger if exists firemoot_guard_shards;  -- noqa: PRS
create event trigger firemoot_guard_shards on ddl_command_end  -- noqa: PRS
when tag in ('CREATE TRIGGER', 'ALTER TRIGGER', 'ALTER TABLE')
execute function firemoot_private.guard_shards();
alter event trigger firemoot_guard_shards enable always;

-- Citus has no other way to allow a trigger on its tables.
alter function firemoot_private.store_watch set "citus.enable_unsafe_triggers" = on;
alter function firemoot_private.drop_triggers set "citus.enable_unsafe_triggers" = on;
