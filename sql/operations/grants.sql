-- Only new objects are touched, so an update keeps what an operator has granted or revoked. So are those that a restore
-- brought back without their rights, and a role that has none at all, because it is newer than the install.
do $$
declare
  -- Each role's objects. Those of firemoot_private can be named only by an admin, who alone may use that schema.
  rights constant jsonb := jsonb_build_object(
    'public', '
      firemoot firemoot_chat firemoot_citus '
      -- Any writer runs these, and a table's owner needs them to add a partition. They check who wired them.
      'firemoot.unmuted firemoot.watch_trigger firemoot.watch_expressions firemoot.chat_trigger '
      -- A view's functions run with the reader's rights.
      'firemoot_private.body_of firemoot_private.time_of firemoot_private.masked_url firemoot_private.health_checks
      firemoot_private.trigger_options firemoot_private.trigger_columns firemoot_private.watch_expression
      firemoot_private.as_shown firemoot_private.among firemoot_private.column_names firemoot_private.text_array
      firemoot_private.view_spec firemoot_private.view_sql firemoot_private.url_parts firemoot_private.with_credentials
      firemoot_private.default_max_payload_bytes firemoot_private.watch_event_type
      firemoot_private.stored_watch firemoot_private.resolve_watch
      firemoot_private.view_table firemoot_private.inbox_body firemoot_private.inbox_event_id firemoot_private.wrapped
      firemoot_private.event_id_of firemoot_private.time_text firemoot_private.is_test firemoot_private.own_types
      firemoot_private.opt_in_chat_types firemoot_private.cluster_health firemoot_private.covers_all_workers',

    'firemoot_emitter', 'firemoot.emit',

    'firemoot_viewer', '
      firemoot.endpoints firemoot.deliveries firemoot.deliveries_of firemoot.dead_letters firemoot.attempts
      firemoot.endpoint_stats firemoot.backlog firemoot.activity firemoot.watches firemoot.chats firemoot.event_types
      firemoot.settings firemoot.health firemoot.trouble firemoot.blocked_keys firemoot.events',

    'firemoot_dispatcher', '
      firemoot.dispatch_protocol firemoot.dispatch_join firemoot.dispatch_wait firemoot.dispatch_poll
      firemoot.dispatch_claim firemoot.dispatch_body firemoot.dispatch_deadline firemoot.dispatch_settle
      firemoot.dispatch_chores firemoot.dispatch_workers firemoot.backlog firemoot.trouble',

    'firemoot_admin', '
      firemoot.configure firemoot.create_endpoint firemoot.update_endpoint firemoot.rotate_secret
      firemoot.delete_endpoint firemoot.test_endpoint firemoot.define_event firemoot.mute firemoot.unmute
      firemoot.requeue firemoot.requeue_all firemoot.replay firemoot.discard firemoot.discard_all firemoot.forget_key
      firemoot.prune firemoot.create_token firemoot.revoke_tokens
      firemoot.watch firemoot.unwatch firemoot.backfill firemoot.watch_seal
      firemoot.create_chat_tables firemoot.attach_chat firemoot.detach_chat firemoot.sweep_reminders '
      -- The API, the dashboard and the portal call these.
      'firemoot_private.find_deliveries firemoot_private.catalogue firemoot_private.project_of_token firemoot_private.with_room
      firemoot_private.claim_submission firemoot_private.end_submission firemoot_private.was_submitted
      firemoot_private.take_notice firemoot_private.unchanged '
      -- Wiring runs with the caller's own rights, so it needs its helpers.
      'firemoot_private firemoot_watch
      firemoot_private.watch firemoot_private.chat_entity firemoot_private.chat_field firemoot_private.chat_source
      firemoot_private.chat_wire firemoot_private.chat_missing_index
      firemoot_private.refuse firemoot_private.shown firemoot_private.check_type firemoot_private.check_users_type
      firemoot_private.check_owner firemoot_private.bind firemoot_private.as_text
      firemoot_private.default_watch_name firemoot_private.listed_columns firemoot_private.operation_list
      firemoot_private.bound_argument firemoot_private.check_watchable firemoot_private.create_watch
      firemoot_private.watch_trigger_name firemoot_private.check_watch
      firemoot_private.backfill_watch firemoot_private.backfill_table firemoot_private.run_backfill
      firemoot_private.run_shard_backfill firemoot_private.wait_for_writers
      firemoot_private.tables_under firemoot_private.lock_politely firemoot_private.blocks_a_user_of firemoot_private.stop_writers
      firemoot_private.hold_ordered_endpoints firemoot_private.callers_scope firemoot_private.run_as
      firemoot_private.quoted_list firemoot_private.watch_definition firemoot_private.row_trigger
      firemoot_private.child_trigger firemoot_private.wire_children firemoot_private.drop_triggers
      firemoot_private.with_bound_expressions firemoot_private.report_columns firemoot_private.store_seal
      firemoot_private.store_watch firemoot_private.remove_watch firemoot_private.pin_columns firemoot_private.is_whole
      firemoot_private.forget_history firemoot_private.is_lifted firemoot_private.has_taken_over
      firemoot_private.flush_chat_events firemoot_private.unwire_entities firemoot_private.has_view
      firemoot_private.lacks_trigger firemoot_private.view_origins firemoot_private.numbered_sources firemoot_private.store_mapping
      firemoot_private.resolve_mapping firemoot_private.resolve_field firemoot_private.find_table
      firemoot_private.table_problem firemoot_private.resolve_entity firemoot_private.mapping_problems
      firemoot_private.adopt_chat_view firemoot_private.drop_chat_view firemoot_private.check_chat
      firemoot_private.find_schema firemoot_private.mappings_in firemoot_private.mapping_name
      firemoot_private.wire_entity firemoot_private.report_mapping firemoot_private.create_mapping
      firemoot_private.has_citus firemoot_private.citus_role firemoot_private.is_citus_table firemoot_private.join_cluster
      firemoot_private.as_trigger_argument firemoot_private.check_shard_owner firemoot_private.check_shardable firemoot_private.check_shard_expressions '
      -- A portable install's trigger functions run as their table's owner, who is an admin.
      'firemoot_private.enqueue firemoot_private.is_wanted firemoot_private.key_digest firemoot_private.json_or_text
      firemoot_private.live_columns firemoot_private.replace_names firemoot_private.types_within firemoot_private.json_sql
      firemoot_private.side_names firemoot_private.record_sql firemoot_private.key_sql firemoot_private.event_sql
      firemoot_private.events_sql firemoot_private.writing_plan firemoot_private.render_sql firemoot_private.render_slowly
      firemoot_private.plan_digest firemoot_private.mark_functions firemoot_private.run_as_owner
      firemoot_private.put_in_inbox firemoot_private.routed_source firemoot_private.inbox_id firemoot_private.create_marker firemoot_private.refresh_watch
      firemoot_private.simple_routes firemoot_private.route_version
      firemoot_private.current_tables firemoot_private.function_source
      firemoot_private.store_function firemoot_private.store_markers firemoot_private.marker_name
      firemoot_private.table_facts firemoot_private.rendering_settings firemoot_private.own_function firemoot_private.written_root');
  -- Whatever default privileges the installing role has, a new object starts from nothing.
  favoured constant text := (
    select string_agg(role, ', ')
    from (select 'public'
          union
          select grantee::regrole::text from pg_default_acl, aclexplode(defaclacl) where grantee not in (0, defaclrole)
    ) roles (role));
  existing constant oid[] := current_setting('firemoot.existing');
  roles constant text[] := array(
    select key from jsonb_object_keys(rights) key where key = 'public' or to_regrole(key) is not null);
  newcomers constant text[] := array(
    select role from unnest(roles) role where role <> 'public' and not exists (
      select from pg_proc, aclexplode(proacl) where pronamespace = 'firemoot'::regnamespace and grantee = to_regrole(role)));
  object record;
  role text;
begin
  for object in
    with home as (select * from pg_namespace where nspname in ('firemoot', 'firemoot_private', 'firemoot_chat', 'firemoot_watch', 'firemoot_citus'))
    select *, oid <> all (existing) or has_no_rights as is_new from (
      select oid, 'schema' as kind, nspname::text as identity, nspname::text as name, nspacl is null as has_no_rights from home
      union all
      select c.oid, 'table', c.oid::regclass::text, nspname || '.' || relname, relacl is null
      from pg_class c join home on home.oid = relnamespace and nspname not in ('firemoot_chat', 'firemoot_watch') where relkind in ('r', 'v', 'S')
      union all
      select p.oid, 'function', p.oid::regprocedure::text, nspname || '.' || proname, proacl is null
      from pg_proc p join home on home.oid = pronamespace and nspname in ('firemoot', 'firemoot_private')) objects
  loop
    if object.is_new then
      execute format('revoke all on %s %s from %s', object.kind, object.identity, favoured);
    end if;
    foreach role in array case when object.is_new then roles else newcomers end loop
      if object.name = any (regexp_split_to_array(rights ->> role, '[[:space:]]+')) then
        execute format('grant %s on %s %s to %s',
          case object.kind when 'schema' then 'usage' when 'table' then 'select' else 'execute' end, object.kind, object.identity, role);
      end if;
      if role = 'firemoot_admin' and object.name in ('firemoot_chat', 'firemoot_watch') then
        execute format('grant create on schema %s to firemoot_admin', object.name);
      end if;
    end loop;
  end loop;
end $$;
