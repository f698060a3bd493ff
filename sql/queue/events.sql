create or replace function firemoot.forget_key(key text, project text = 'default') returns boolean
language sql security definer set search_path = pg_catalog, pg_temp
begin atomic
  with forgotten as (
    delete from firemoot_private.idempotency_key
    where event_id = firemoot_private.keyed_id(project, key)
    returning true
  )
  select firemoot_private.is_true_on_a_worker('firemoot.forget_key', json_build_array(key, project)) or exists (select from forgotten);
end;
comment on function firemoot.forget_key is 'Lets an idempotency key be used again. False if it is not remembered.';

create or replace function firemoot.define_event(type text, description text = null, opt_in boolean = false, example json = null)
returns void
language sql security definer set search_path = pg_catalog, pg_temp
begin atomic
  select firemoot_private.check_users_type('type', type);
  select firemoot_private.refuse(format('example has %s bytes', octet_length(example::text)), 'Use at most 65536.')
  where octet_length(example::text) > 65536;
  insert into firemoot_private.event_type values (type, description, coalesce(opt_in, false), example)
  on conflict (type) do update set description = excluded.description, opt_in = excluded.opt_in, example = excluded.example;
end;
comment on function firemoot.define_event is
  'Describes an event type. An opt-in type reaches only the endpoints that list it exactly.';

comment on function firemoot.emit(text, json, text, text, text) is
  'Queues an event for each matching endpoint, in this transaction, and returns its id.';
comment on function firemoot.emit(text, jsonb, text, text, text) is
  'Queues an event for each matching endpoint, in this transaction, and returns its id.';
comment on function firemoot.emit(text, text, text, text, text) is
  'Queues an event whose data is JSON text for each matching endpoint, in this transaction, and returns its id.';
comment on function firemoot.mute is 'Makes watches and chat ignore later writes in this transaction, or this session.';
comment on function firemoot.unmute is 'Ends firemoot.mute.';
comment on function firemoot.unmuted is 'Whether a write made now is seen by watches and chat.';
