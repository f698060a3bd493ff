-- The event triggers that let an application change its tables without knowing that they are wired.

-- Keeps a watch's lists right through a rename that its triggers alone would get wrong.
create or replace function firemoot_private.prepare_column_rename(
  watch firemoot_private.watch_definition, old_name text, new_name text) returns void
language plpgsql as $$
declare
  options constant jsonb := (select options from firemoot_private.watch w where w.name = watch.name);
  is_private constant boolean := old_name = any (watch.unlisted) and old_name <> all (watch.columns);
begin
  if is_private and (new_name = any (watch.columns) or exists (
    select from firemoot_private.former_name f join pg_attribute on (attrelid, attnum) = (relation, column_number)
    where (kind, wiring, f.name) = ('watch', watch.name, new_name) and attname = any (watch.columns)
  )) then
    raise dependent_objects_still_exist using
      message = format('firemoot''s watch "%s" keeps column %I private, and was told to send the column named %I',
                       watch.name, old_name, new_name),
      hint = 'If it should be sent, first call firemoot.watch with both columns listed.';
  end if;
  if not options ? 'sharded'
     and (is_private or old_name = any (watch.exclude) or options -> 'names' ? old_name or options -> 'changed_names' ? old_name) then
    perform firemoot_private.lift('watch', watch.name, '', format('renaming column %I of %s', old_name, watch.relation));
    update firemoot_private.lifted set definition = jsonb_set(definition, '{unlisted}', to_jsonb(watch.unlisted || new_name))
    where (kind, wiring) = ('watch', watch.name) and is_private;
    perform firemoot_private.put_back(is_commit => false);
  end if;
end $$;

create or replace function firemoot_private.note_column_rename(tables oid[], old_name text, new_name text) returns void
language sql
begin atomic
  select firemoot_private.prepare_column_rename(w, old_name, new_name)
  from unnest(array(select w from firemoot_private.watch_definition w where relation::oid = any (tables))) w;
  update firemoot_private.former_name set is_taken = true where relation = any (tables) and column_number > 0 and name = new_name;
  insert into firemoot_private.former_name
  select distinct kind, wiring, relation, column_number, '', old_name, false, now()
  from firemoot_private.wiring_use join pg_attribute on (attrelid, attnum) = (relation, column_number)
  where relation = any (tables) and attname = old_name and is_read
  on conflict on constraint former_name_pkey do update set is_taken = false, renamed_at = now();
end;

create or replace function firemoot_private.note_table_rename(target regclass, new_schema text, new_name text) returns void
language plpgsql as $$
declare
  old_schema text;
  old_name text;
begin
  select nspname, relname into old_schema, old_name
  from pg_class join pg_namespace on pg_namespace.oid = relnamespace where pg_class.oid = target;
  new_schema := coalesce(new_schema, old_schema);
  new_name := coalesce(new_name, old_name);
  update firemoot_private.former_name set is_taken = true where (schema_name, name) = (new_schema, new_name);
  update firemoot_private.lifted set is_taken = true where (schema_name, table_name) = (new_schema, new_name);
  insert into firemoot_private.former_name
  select distinct kind, wiring, relation, 0, old_schema, old_name, false, now() from firemoot_private.wiring_use where relation = target
  on conflict on constraint former_name_pkey do update set is_taken = false, renamed_at = now();
end $$;

-- Waits for other migrations of the table, so that its wiring is read as they leave it. The command needs these locks anyway.
create or replace function firemoot_private.lock_for_change(target regclass, change text, name text) returns void
language plpgsql as $$
declare
  tables constant oid[] := firemoot_private.tables_under(target);
  readers constant firemoot_private.wiring_use[] := array(
    select u from firemoot_private.wiring_use u where relation = any (tables) and change <> 'create trigger');
begin
  perform firemoot_private.stop_chat_writers(wiring) from (
    select distinct wiring from unnest(readers) left join pg_attribute on (attrelid, attnum) = (relation, column_number)
    where kind = 'chat' and (change = 'drop' or (change in ('retype column', 'drop column') and attname = name))) mappings;
  if readers <> '{}' and (select relkind in ('r', 'p') from pg_class where oid = target) then
    execute format('lock table %s %s in access exclusive mode', case when change = 'rename' then 'only' end, target);
  end if;
end $$;

-- A number that changes with a wired table's columns, triggers and chat views.
create or replace function firemoot_private.wiring_version(target oid) returns bigint
language sql stable
return (
  select coalesce(sum(xmin::text::bigint), 0) from (
    select xmin from pg_attribute where attrelid = target
    union all select xmin from pg_trigger where tgrelid = target
    union all select xmin from pg_depend where (refclassid, refobjid, classid) = ('pg_class'::regclass, target, 'pg_rewrite'::regclass)) parts
  where current_setting('transaction_isolation') <> 'read committed' and target in (select relation from firemoot_private.wiring_use));

-- The library calls this for each change that a command is about to make to a table that the caller owns.
create or replace function firemoot_private.before_change(target regclass, change text, name text, new_name text) returns void
language plpgsql set "firemoot.is_rewiring" = on as $$
declare
  tables constant oid[] := firemoot_private.tables_under(target);
begin
  if firemoot_private.has_citus() then
    perform firemoot_private.guard_sharded_watches(target, change, name);
  end if;
  case change
    when 'retype column', 'drop column' then
      perform firemoot_private.lift_readers(tables, name, change = 'drop column', format(
        '%s column %I of %s', case change when 'drop column' then 'dropping' else 'changing the type of' end, name, target));
    when 'rename column' then
      perform firemoot_private.note_column_rename(tables, name, new_name);
    when 'rename' then
      perform firemoot_private.note_table_rename(target, name, new_name);
    when 'rename schema' then
      perform firemoot_private.note_table_rename(c.oid, new_name, null)
      from pg_class c join pg_namespace n on n.oid = relnamespace
      where nspname = name and (c.oid in (select relation from firemoot_private.wiring_use) or relname in (
        select f.name from firemoot_private.former_name f union all select table_name from firemoot_private.lifted));
    when 'create trigger' then
      -- Tools that swap tables copy the old one's triggers, which this transaction has moved already.
      perform firemoot_private.drop_triggers(array(
        select t.oid from pg_trigger t join pg_proc p on p.oid = tgfoid
        where (tgrelid, tgname) = (target, name::name) and pronamespace = 'firemoot'::regnamespace and age(t.xmin) <= 0));
    when 'drop' then
      perform firemoot_private.lift_readers(array(
        -- CASCADE takes the views over it too.
        with recursive doomed (relation) as (
          select unnest(tables)
          union
          select ev_class from doomed
          join pg_depend on (refclassid, refobjid, classid) = ('pg_class'::regclass, relation, 'pg_rewrite'::regclass)
          join pg_rewrite on pg_rewrite.oid = objid
        )
        table doomed), null, true, format('dropping %s', target));
    when 'reparent' then
      -- It gets back the triggers of the parents that it has afterwards.
      perform firemoot_private.drop_triggers(array(
        select t.oid from firemoot_private.child_trigger c join pg_trigger t on tgname = trigger_name and tgrelid = any (tables)
        where c.relation = target));
  end case;
end $$;

-- Moves wiring to the tables and columns that were renamed into its names, and at commit to new tables like its own.
create or replace function firemoot_private.follow_takeovers(is_commit boolean) returns void
language plpgsql as $$
declare
  followed record;
begin
  for followed in
    select t.kind, t.wiring, array_agg(f) as moves
    from firemoot_private.takeover t
    join firemoot_private.former_name f using (kind, wiring, relation, column_number, schema_name, name)
    where has_same_owner and (t.is_taken or (is_commit and t.column_number = 0
      and firemoot_private.column_names(successor) @> firemoot_private.column_names(t.relation)))
    group by t.kind, t.wiring
  loop
    perform firemoot_private.lift(
      followed.kind, followed.wiring, entity, 'the new ' || firemoot_private.describe_successors(followed.moves), followed.moves)
    from unnest(array(
      select distinct entity from firemoot_private.wiring_use u join unnest(followed.moves) m using (kind, wiring, relation)
      where m.column_number in (0, u.column_number))) entity;
    delete from firemoot_private.former_name f using unnest(followed.moves) m
    where (f.kind, f.wiring, f.relation, f.column_number) = (m.kind, m.wiring, m.relation, m.column_number);
  end loop;
end $$;

create or replace function firemoot_private.rewire(is_commit boolean) returns void
language plpgsql set "firemoot.is_rewiring" = on as $$
declare
  stuck firemoot_private.takeover;
begin
  perform firemoot_private.follow_takeovers(is_commit);
  perform firemoot_private.put_back(is_commit);
  if is_commit then
    perform firemoot_private.check_route_change();
    for stuck in select * from firemoot_private.takeover loop
      raise warning 'firemoot''s %', firemoot_private.describe_takeover(stuck);
    end loop;
  end if;
end $$;

-- Most commands touch no wiring, and cost only the short queries here.
create or replace function firemoot_private.after_change() returns event_trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  changed constant oid[] := array(
    select objid from pg_event_trigger_ddl_commands() where classid = 'pg_class'::regclass and schema_name <> 'pg_temp'
    union all
    select c.oid from pg_event_trigger_ddl_commands() join pg_class c on relnamespace = objid where tg_tag = 'ALTER SCHEMA');
begin
  if current_setting('firemoot.is_rewiring', true) = 'on' or (changed = '{}' and not starts_with(tg_tag, 'DROP')) then
    return;
  end if;
  -- A restore makes the children's triggers itself, so they are added only when a child is new to its parent.
  if starts_with(tg_tag, 'CREATE') or current_setting('firemoot.has_reparented', true) = 'on' then
    perform firemoot_private.wire_children(inhparent)
    from pg_inherits join pg_class on oid = inhrelid where inhrelid = any (changed) and not relispartition;
    perform set_config('firemoot.has_reparented', '', true);
  end if;
  if exists (select from firemoot_private.lifted l where lifted_at = now() or firemoot_private.home_of(l, false) = any (changed))
     or (exists (select from firemoot_private.former_name)
         and exists (select from firemoot_private.takeover where successor::oid = any (changed))) then
    perform firemoot_private.check_at_commit();
    perform firemoot_private.run_as(relowner, 'select firemoot_private.rewire(false)')
    from pg_class where oid = 'firemoot_private.lifted'::regclass;
  end if;
end $$;

-- It has a symbol that every version's library has, so that a session with an older one loaded can still run DDL.
create or replace function firemoot_private.read_command() returns event_trigger
language c as 'MODULE_PATHNAME', 'unmuted_wrapper';

drop event trigger if exists firemoot_before_change;  -- noqa: PRS
create event trigger firemoot_before_change on ddl_command_start  -- noqa: PRS
when tag in ('ALTER TABLE', 'ALTER VIEW', 'ALTER MATERIALIZED VIEW', 'DROP TABLE', 'DROP VIEW', 'DROP MATERIALIZED VIEW',
             'ALTER INDEX', 'ALTER SCHEMA', 'CREATE TRIGGER')
execute function firemoot_private.read_command();

drop event trigger if exists firemoot_after_change;
create event trigger firemoot_after_change on ddl_command_end
when tag in ('ALTER TABLE', 'ALTER VIEW', 'ALTER MATERIALIZED VIEW', 'DROP TABLE', 'DROP VIEW', 'DROP MATERIALIZED VIEW',
             'ALTER INDEX', 'ALTER SCHEMA', 'CREATE SCHEMA',
             'CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE FOREIGN TABLE', 'CREATE VIEW', 'CREATE MATERIALIZED VIEW')
execute function firemoot_private.after_change();

-- Migration tools set session_replication_role to keep their writes quiet.
alter event trigger firemoot_before_change enable always;
alter event trigger firemoot_after_change enable always;
