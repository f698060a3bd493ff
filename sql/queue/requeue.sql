-- The endpoints in whose inbox a delivery of that id can be.
create or replace function firemoot_private.inbox_endpoints(delivery_id uuid) returns uuid[]
language plpgsql stable as $$
declare
  prefix constant text := right(delivery_id::text, 4);
begin
  return array(select id from firemoot_private.endpoint where id between rpad(prefix, 32, '0')::uuid and rpad(prefix, 32, 'f')::uuid);
end $$;

-- Refuses the filters that requeue_all, replay and discard_all share, if one is wrong.
create or replace function firemoot_private.check_filters(endpoint uuid, event_type text, since timestamptz, until timestamptz)
returns void
language plpgsql as $$
begin
  if endpoint is not null then
    perform firemoot_private.existing_endpoint(endpoint, to_change => false);
  end if;
  if event_type is not null then
    perform firemoot_private.check_type('event_type', event_type);
  end if;
  if since > until then
    perform firemoot_private.refuse(format('since, %s, is after until, %s', since, until), 'Give the earlier time as since.');
  end if;
end $$;

-- Null if this node has no such delivery.
create or replace function firemoot_private.requeue_locally(target uuid) returns boolean
language plpgsql set plan_cache_mode = force_generic_plan set enable_seqscan = off set jit = off as $$
declare
  queued firemoot_private.queue;
  found_status text;
begin
  -- A delivery that moves between two statements is looked for again.
  loop
    with waiting as (
      delete from firemoot_private.queue where id = target returning endpoint_id, event_type
    ), dead as (
      delete from firemoot_private.dead where id = target returning endpoint_id, event_type
    ), delivered as (
      delete from firemoot_private.delivered where id = target returning *
    ), logged as (
      insert into firemoot_private.attempt
      select id, endpoint_id, started_at, duration_us, attempts, status from delivered
      on conflict do nothing
    )
    insert into firemoot_private.queue
    select target, endpoint_id, clock_timestamp(), 0, firemoot_private.bytes_of(target), event_type
    from (table waiting union all table dead union all select endpoint_id, event_type from delivered) taken
    returning * into queued;
    -- A deleted endpoint's deliveries are out of sight, and the caller's error undoes the move.
    if found and exists (select from firemoot_private.live_endpoint where id = queued.endpoint_id) then
      perform firemoot_private.wake(queued.endpoint_id, queued.due_at);
      perform firemoot_private.probe_now(queued.endpoint_id, queued.due_at);
      perform firemoot_private.warn_if_suspended(array[queued.endpoint_id]);
      return true;
    end if;

    -- One that has never been claimed, or waits for its key, is as it should be already.
    select endpoint_id into queued.endpoint_id from (
      select endpoint_id from firemoot_private.inbox
      where endpoint_id = any (firemoot_private.inbox_endpoints(target)) and id = target
      union all
      select endpoint_id from firemoot_private.line where id = target and is_parked) waiting
    where exists (select from firemoot_private.live_endpoint where id = endpoint_id);
    if found then
      perform firemoot_private.probe_now(queued.endpoint_id);
      return true;
    end if;

    -- The inbox cannot be searched by id alone, and nothing moves into it.
    select status into found_status from firemoot_private.delivery
    where id = target and not is_unopened and exists (select from firemoot_private.live_endpoint e where e.id = endpoint_id offset 0);
    if not found or found_status = 'processing' then
      return case when found then false end;
    end if;
  end loop;
end $$;

create or replace function firemoot.requeue(id uuid) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  is_requeued boolean := firemoot_private.requeue_locally(id);
begin
  if is_requeued is null then
    select bool_or(result::text::boolean) into is_requeued
    from firemoot_private.on_workers('firemoot_private.requeue_locally', json_build_array(id)) result;
  end if;
  if is_requeued is null then
    raise no_data_found using
      message = format('there is no delivery %s', coalesce(id::text, 'with a null id')),
      hint = 'It takes the id column of firemoot.deliveries. A delivery that was pruned or discarded is gone.';
  end if;
  return is_requeued;
end $$;
comment on function firemoot.requeue is
  'Sends a delivery again from its first attempt, with the same id and body. False if it is in flight.';

-- Zero if the body is missing.
create or replace function firemoot_private.bytes_of(delivery_id uuid) returns int
language sql stable
return coalesce(
  (select octet_length(content) from firemoot_private.body where id = firemoot_private.body_of(delivery_id)), 0);

create or replace function firemoot.requeue_all(
  endpoint uuid = null, project text = null, event_type text = null,
  since timestamptz = null, until timestamptz = null, waiting boolean = false
) returns bigint
language plpgsql security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan set jit = off as $$
declare
  first_id constant uuid := firemoot_private.first_id_at(coalesce(since, '-infinity'));
  end_id constant uuid := firemoot_private.first_id_at(coalesce(until, 'infinity'));
  total bigint;
  touched uuid[];
begin
  if num_nonnulls(endpoint, project, event_type, since, until) = 0 then
    perform firemoot_private.refuse(
      'requeue_all needs at least one filter',
      'Pass endpoint, project, event_type, since or until. For every dead letter, pass since => ''-infinity''.');
  end if;
  perform firemoot_private.check_filters(endpoint, event_type, since, until);

  with endpoints as not materialized (
    select id from firemoot_private.live_endpoint e
    where (endpoint is null or e.id = endpoint) and (requeue_all.project is null or e.project = requeue_all.project)
  ), revived as (
    delete from firemoot_private.dead d
    where d.endpoint_id in (table endpoints) and d.id >= first_id and d.id < end_id
      and (requeue_all.event_type is null or d.event_type = requeue_all.event_type)
    returning d.id, d.endpoint_id, 0, firemoot_private.bytes_of(d.id), d.event_type
  ), hastened as (
    delete from firemoot_private.queue q
    where waiting and q.due_at > now()
      and q.endpoint_id in (table endpoints) and q.id >= first_id and q.id < end_id
      and (requeue_all.event_type is null or q.event_type = requeue_all.event_type)
    returning q.id, q.endpoint_id, q.attempts, q.bytes, q.event_type
  ), queued as (
    insert into firemoot_private.queue
    select t.id, t.endpoint_id, clock_timestamp(), t.attempts, t.bytes, t.event_type
    from (table hastened union all table revived) t
    returning endpoint_id
  )
  select coalesce(sum(count), 0), array_agg(endpoint_id order by endpoint_id) into total, touched
  from (select endpoint_id, count(*) from queued group by endpoint_id) counts;

  perform firemoot_private.warn_if_suspended(touched);

  -- What waits behind a hold is due already, so only a probe hastens it.
  if waiting then
    touched := touched || array(
      select e.id from firemoot_private.local_endpoints e
      where held_until is not null and (endpoint is null or e.id = endpoint)
        and (requeue_all.project is null or e.project = requeue_all.project));
  end if;
  perform firemoot_private.wake(id, now()), firemoot_private.probe_now(id) from unnest(touched) id;
  return total + firemoot_private.count_on_workers(
    'firemoot.requeue_all', json_build_array(endpoint, project, event_type, since, until, waiting));
end $$;
comment on function firemoot.requeue_all is
  'Requeues the dead letters that match every filter given, and counts them. With waiting, it also hastens retries.';
