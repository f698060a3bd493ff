create or replace view firemoot_private.local_events as
select event_id as id, project, type, data::json as data, created_at, ordering_key
from firemoot_private.event;
create or replace view firemoot.events as select * from firemoot_private.local_events;
comment on view firemoot.events is 'Every event of the last keep_events, whether or not an endpoint got it.';

create or replace function firemoot.replay(
  endpoint uuid, since timestamptz = null, until timestamptz = null, event_type text = null) returns bigint
language plpgsql security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan set jit = off as $$
declare
  -- The lock makes two replays take turns, so that neither queues what the other has.
  e constant firemoot_private.endpoint := firemoot_private.existing_endpoint(endpoint, to_change => true);
  first_id constant uuid := firemoot_private.first_id_at(coalesce(since, '-infinity'));
  end_id constant uuid := firemoot_private.first_id_at(coalesce(until, 'infinity'));
  max_bytes constant bigint := firemoot_private.setting_value('max_payload_bytes');
  missed uuid[];
begin
  perform firemoot_private.check_filters(endpoint, event_type, since, until);
  if firemoot_private.setting_value('keep_events') = 'off' then
    raise object_not_in_prerequisite_state using
      message = 'no events are kept, so there are none to replay',
      hint = 'Call firemoot.configure(''keep_events'', ''3 days''). Only events from then on are kept.';
  end if;
  -- A writer that began before the endpoint existed queues nothing for it.
  perform firemoot_private.wait_for_writers(array['firemoot_private.event'::regclass::oid]);
  perform pg_advisory_xact_lock_shared('firemoot_private.event'::regclass::int, 0);  -- against discard_all

  with kept as materialized (
    select id, event_id, type from firemoot_private.event
    where (e.all_projects or project = e.project) and id >= first_id and id < end_id
      and (replay.event_type is null or type = replay.event_type)
      and (envelope_type is null or type <> all (firemoot_private.opt_in_chat_types()) or type = any (e.events))
  ), taken_types as materialized (
    select type from kept group by type having firemoot_private.filter_takes(e.events, type)
  ), had as materialized (
    select event_id, created_at from firemoot_private.local_deliveries
    where endpoint_id = e.id and id >= first_id and id < end_id
  )
  select array_agg(id order by id) into missed from kept
  where type in (table taken_types)
    and not exists (select from had where had.event_id = kept.event_id and had.created_at = firemoot_private.time_of(kept.id));

  return firemoot_private.queue_kept_events(missed, e, max_bytes)
         + firemoot_private.count_on_workers('firemoot.replay', json_build_array(endpoint, since, until, event_type));
end $$;
comment on function firemoot.replay is
  'Queues the kept events that an endpoint takes and has no delivery for, from since up to until, and counts them.';

create or replace function firemoot_private.queue_kept_events(ids uuid[], e firemoot_private.endpoint, max_bytes bigint)
returns bigint
language plpgsql set plan_cache_mode = force_generic_plan set enable_seqscan = off as $$
declare
  next_id uuid;
  queued bigint := 0;
begin
  foreach next_id in array coalesce(ids, '{}') loop
    perform firemoot_private.queue_event(event, array[e], firemoot_private.oversize(octet_length(data), max_bytes))
    from firemoot_private.event where id = next_id;
    queued := queued + found::int;
  end loop;
  return queued;
end $$;
