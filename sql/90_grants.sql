-- Start from nothing, whatever default privileges the installing role has.
do $$
declare
  schemas constant regnamespace[] := '{firemoot,firemoot_private,firemoot_chat}';
  grantee text;
begin
  for grantee in
    select 'public'
    union
    select acl.grantee::regrole::text
    from pg_default_acl, aclexplode(defaclacl) acl
    where acl.grantee not in (0, defaclrole)
  loop
    execute format(
      'revoke all on schema %1$s from %2$s;
       revoke all on all tables in schema %1$s from %2$s;
       revoke all on all functions in schema %1$s from %2$s', array_to_string(schemas, ', '), grantee);
  end loop;
end $$;

grant usage on schema firemoot, firemoot_chat to public;

-- Any writer runs these, and a table's owner needs them to add a partition. They check who wired them.
grant execute on function
  firemoot.unmuted, firemoot.watch_trigger, firemoot.watch_expressions, firemoot.chat_trigger
to public;

-- A view's functions run with the reader's rights. Without the schema, nobody can call them by name.
grant execute on function
  firemoot_private.body_of, firemoot_private.time_of, firemoot_private.masked_url, firemoot_private.health_checks,
  firemoot_private.trigger_options, firemoot_private.trigger_columns, firemoot_private.watch_expression,
  firemoot_private.view_table
to public;

grant execute on function
  firemoot.emit(text, json, text, text), firemoot.emit(text, jsonb, text, text), firemoot.emit(text, text, text, text)
to firemoot_emitter;

grant select on all tables in schema firemoot to firemoot_viewer;
grant execute on function firemoot.deliveries_of to firemoot_viewer;

grant execute on function
  firemoot.dispatch_protocol, firemoot.dispatch_join, firemoot.dispatch_wait, firemoot.dispatch_poll,
  firemoot.dispatch_claim, firemoot.dispatch_settle
to firemoot_dispatcher;
grant select on firemoot.backlog to firemoot_dispatcher;

grant execute on function
  firemoot.configure, firemoot.create_endpoint, firemoot.update_endpoint, firemoot.rotate_secret,
  firemoot.delete_endpoint, firemoot.test_endpoint, firemoot.define_event, firemoot.mute, firemoot.unmute,
  firemoot.requeue, firemoot.requeue_all, firemoot.discard, firemoot.prune,
  firemoot.watch, firemoot.unwatch, firemoot.backfill, firemoot.watch_seal,
  firemoot.create_chat_tables, firemoot.attach_chat, firemoot.detach_chat, firemoot.sweep_reminders
to firemoot_admin;

-- Wiring runs with the caller's own rights, so it needs its helpers.
grant usage on schema firemoot_private to firemoot_admin;
grant create on schema firemoot_chat to firemoot_admin;
grant select on
  firemoot_private.watch, firemoot_private.chat_entity, firemoot_private.chat_field, firemoot_private.chat_source,
  firemoot_private.chat_wire, firemoot_private.chat_missing_index
to firemoot_admin;
grant execute on function
  firemoot_private.refuse, firemoot_private.shown, firemoot_private.check_type,
  firemoot_private.check_owner, firemoot_private.bind,
  firemoot_private.default_watch_name, firemoot_private.column_list, firemoot_private.operation_list,
  firemoot_private.bound_argument, firemoot_private.check_watchable, firemoot_private.create_watch,
  firemoot_private.watch_trigger_name, firemoot_private.check_watch,
  firemoot_private.backfill_watch, firemoot_private.run_backfill,
  firemoot_private.view_expression, firemoot_private.resolve_field, firemoot_private.find_table,
  firemoot_private.table_problem, firemoot_private.resolve_entity, firemoot_private.mapping_problems,
  firemoot_private.adopt_chat_view, firemoot_private.drop_chat_views, firemoot_private.check_chat,
  firemoot_private.find_schema, firemoot_private.mappings_in, firemoot_private.mapping_name,
  firemoot_private.wire_entity, firemoot_private.report_mapping, firemoot_private.create_mapping
to firemoot_admin;
