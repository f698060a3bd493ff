-- Installs Firemoot @VERSION@ as plain SQL, or brings an older install up to it. It is one statement, and safe to repeat.
do $firemoot$
declare
  callers_settings constant text[] := array[
    current_setting('search_path'), current_setting('role'), current_setting('standard_conforming_strings'),
    current_setting('client_min_messages'), current_setting('citus.enable_ddl_propagation', true)];
  installed text;
  owner regrole;
begin
  perform pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  perform set_config('standard_conforming_strings', 'on', true), set_config('client_min_messages', 'warning', true);
  -- On Citus it stays on the coordinator.
  perform set_config('citus.enable_ddl_propagation', 'off', true);
  -- Two installs take turns.
  perform pg_advisory_xact_lock(('x' || encode('firemoot', 'hex'))::bit(64)::bigint);

  if exists (select from pg_extension where extname = 'firemoot') then
    raise duplicate_object using
      message = 'this database has the firemoot extension, which does all that this install would',
      hint = 'To upgrade it, run ALTER EXTENSION firemoot UPDATE.';
  end if;
  select substring(prosrc from '[0-9]+[.][0-9]+[.][0-9]+'), nspowner into installed, owner
  from pg_proc join pg_namespace n on n.oid = pronamespace where (nspname, proname) = ('firemoot_private', 'installed_version');
  if string_to_array(installed, '.')::int[] > string_to_array('@VERSION@', '.')::int[] then
    raise object_not_in_prerequisite_state using
      message = format('this database has Firemoot %s, which is newer than @VERSION@', installed), hint = 'Use the newer program.';
  elsif not pg_has_role(owner, 'usage') then
    raise insufficient_privilege using message = format('Firemoot was installed by %s', owner), hint = 'Connect as that role.';
  elsif installed is not null then
    perform set_config('role', rolname, true) from pg_roles where oid = owner and rolname <> current_user;
  end if;

  if installed is null then
    execute $storage$
\ir ../storage.sql

create schema firemoot_watch;
comment on schema firemoot_watch is 'Each watch''s trigger function, and the markers of its columns.';

-- In seconds since 1970. Setting an unlogged sequence writes no WAL, so an idle database stays idle.
create unlogged sequence firemoot_private.dispatcher_seen_at;
create sequence firemoot_private.route_version;
-- The digest of the wiring when its functions were last brought up to date.
create unlogged sequence firemoot_private.tended_wiring minvalue -9223372036854775808;
    $storage$;
  else
    execute $existing$
\ir ../operations/existing.sql
    $existing$;
  end if;

  if installed <> '@VERSION@' then
    perform firemoot_private.lock_politely(
      array(select oid::regclass from pg_class where relnamespace = 'firemoot_private'::regnamespace and relkind = 'r'), 'access exclusive');
  end if;
  if installed is distinct from '@VERSION@' then
    execute $definitions$
\ir ../definitions.sql
    $definitions$;
  end if;
  execute $rights$
\ir ../operations/roles.sql
\ir ../operations/grants.sql
  $rights$;

  perform set_config(name, value, true)
  from unnest('{search_path,role,standard_conforming_strings,client_min_messages,citus.enable_ddl_propagation}'::text[],
              callers_settings) saved (name, value);
end $firemoot$;
