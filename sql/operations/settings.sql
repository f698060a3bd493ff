create or replace function firemoot_private.default_max_payload_bytes() returns int
language sql immutable return 16777216;

create or replace view firemoot.settings as
select name, coalesce(setting.value, default_value) as value, default_value, description
from (values
  ('unread_reminder_interval', 'off', 'How long a message stays unread before a reminder: 60 s to 24 h, or off.'),
  ('unread_reminder_max_members', '10', 'Channels with more members get no reminders: 2 or more.'),
  ('keep_delivered', '7 days', 'How long a delivered delivery is kept: an interval, or forever.'),
  ('keep_dead', 'forever', 'How long a dead letter is kept: an interval, or forever.'),
  ('keep_idempotency_keys', 'forever', 'How long an idempotency key is remembered: an interval, or forever.'),
  ('keep_events', 'off', 'How long every event is kept, for firemoot.replay: an interval, forever, or off.'),
  ('failing_after', '00:05:00', 'How long an endpoint goes without a success before it is failing: an interval.'),
  ('suspend_after', '5 days', 'How long an endpoint goes without a success before it is suspended: an interval, or never.'),
  ('max_payload_bytes', firemoot_private.default_max_payload_bytes()::text, 'The largest payload that is sent: 1 byte to 256 MiB.'),
  ('paused', 'false', 'Whether all sending is stopped: true or false.'),
  ('environment', '', 'Only a dispatcher with this --environment serves the database.'),
  ('allowed_publications', '', 'Publications that may hold Firemoot''s tables, secrets included, with commas between.')
) known (name, default_value, description)
left join firemoot_private.setting using (name);
comment on view firemoot.settings is 'This database''s settings. Change one with firemoot.configure.';

-- In PL/pgSQL, which keeps its plan from one transaction to the next.
create or replace function firemoot_private.setting_value(setting_name text) returns text
language plpgsql stable as $$
begin
  return (select value from firemoot.settings where name = setting_name);
end $$;

-- Null for `off`, `forever` and `never`.
create or replace function firemoot_private.setting_interval(setting_name text) returns interval
language sql stable
return nullif(nullif(nullif(firemoot_private.setting_value(setting_name), 'off'), 'forever'), 'never')::interval;

-- The value in the one spelling that is stored, or null if the setting cannot take it.
create or replace function firemoot_private.normal_setting(name text, value text) returns text
language plpgsql set intervalstyle = postgres as $$
declare
  word constant text := lower(btrim(value));
begin
  case
    when name in ('environment', 'allowed_publications') then
      return btrim(value);
    when name = 'paused' then
      return word::boolean::text;
    when name = 'unread_reminder_max_members' then
      return case when word::int >= 2 then word::int::text end;
    when name = 'max_payload_bytes' then
      return (select bytes::text from pg_size_bytes(replace(word, 'ib', 'b')) bytes
              where bytes between 1 and 256 * 1024 * 1024);
    when (word = 'off' and name in ('unread_reminder_interval', 'keep_events'))
      or (word = 'forever' and starts_with(name, 'keep_')) or (word = 'never' and name = 'suspend_after') then
      return word;
    when name = 'unread_reminder_interval' then
      return case when word::interval between '60 s' and '24 h' then word::interval::text end;
    else
      return case when word::interval between '0' and '1000 years' then word::interval::text end;
  end case;
exception when data_exception then
  return null;
end $$;

create or replace function firemoot.configure(name text, value text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  known firemoot.settings;
  normal text;
begin
  select * into known from firemoot.settings s where s.name = lower(btrim(configure.name));
  if not found then
    perform firemoot_private.refuse(
      format('there is no setting %s', firemoot_private.shown(name)),
      (select 'The settings are ' || string_agg(s.name, ', ') || '.' from firemoot.settings s));
  end if;

  if known.name = 'paused' and known.value = 'true' then
    perform firemoot_private.restart_failure_clocks();
  end if;
  if value is null then
    delete from firemoot_private.setting s where s.name = known.name;
    return;
  end if;

  normal := firemoot_private.normal_setting(known.name, value);
  if normal is null then
    perform firemoot_private.refuse(
      format('%s cannot be %s', known.name, firemoot_private.shown(value)), known.description);
  end if;
  insert into firemoot_private.setting as s values (known.name, normal)
  on conflict on constraint setting_pkey do update set value = normal where s.value <> normal;
  if known.name = 'keep_events' then
    perform firemoot_private.note_position_origin();
  end if;
end $$;
comment on function firemoot.configure is 'Changes a setting of this database at once. A null value restores the default.';
