-- Claims run many times a second on tables whose size swings from nothing to millions,
-- so their plans are pinned to indexes and do not trust statistics. A join is a LATERAL look-up behind OFFSET 0, because
-- a plan that was made while its table was small would read that whole table for each row.

create or replace view firemoot_private.sendable_endpoint as
select id, project, revision, timeout, max_in_flight, rate_limit, batch_size, batch_wait, has_been_ordered, all_projects,
       suspended_at is not null as is_suspended, held_until, failed_probes, probe_due_at
from firemoot_private.live_endpoint
left join firemoot_private.endpoint_state on endpoint_id = id
where not paused and not exists (select from firemoot_private.setting where name = 'paused' and value = 'true');

create or replace function firemoot_private.config_of(endpoint_id uuid) returns json
language plpgsql stable as $$
begin
  return (
    select json_build_object(
      'revision', revision, 'project', project, 'url', url, 'format', format, 'headers', headers, 'enabled', enabled,
      'internal', internal, 'timeout', extract(epoch from timeout), 'max_in_flight', max_in_flight,
      'rate_limit', rate_limit, 'batch_size', batch_size, 'ordered', ordered,
      'secret', secret, 'previous_secrets', case when previous_secret is not null then (
        select json_agg(json_build_array(older ->> 'secret', extract(epoch from (older ->> 'until')::timestamptz - now())))
        from jsonb_array_elements(jsonb_build_array(jsonb_build_object('secret', previous_secret, 'until', previous_secret_until))
                                  || coalesce(older_secrets, '[]')) older) end,
      'last_succeeded', (select case when failing_since is not null then false
                                     when exists (select from firemoot_private.activity a
                                                  where a.endpoint_id = e.id and delivered > 0) then true end
                         from firemoot_private.endpoint_state s where s.endpoint_id = e.id))
    from firemoot_private.endpoint e where id = config_of.endpoint_id);
end $$;

-- How many requests an endpoint's limits allow now, counting every dispatcher's, and in how many seconds the first may
-- start. It takes the endpoint's turn, and allows none if another claim or a backfill has that.
create or replace function firemoot_private.allowance(
  e firemoot_private.sendable_endpoint, inout requests int, out start_in float8)
language plpgsql as $$
declare
  -- Send times are handed out this far ahead, so that a claim brings several.
  horizon constant float8 := 0.1;
begin
  select greatest(extract(epoch from next_at - clock_timestamp()), 0) into start_in
  from firemoot_private.pace where endpoint_id = e.id for update skip locked;
  if not found then
    requests := 0;
    start_in := 0;
    return;
  end if;
  if e.max_in_flight is not null then
    select least(requests, greatest(e.max_in_flight - case when e.batch_size is null then coalesce(sum(size), 0)
                                                           else count(*) end, 0))
    into requests from firemoot_private.lease where endpoint_id = e.id;
  end if;
  if e.rate_limit is null then
    start_in := 0;
  else
    requests := least(requests, greatest(ceil((horizon - start_in) * e.rate_limit), 0));
  end if;
end $$;

-- The due time from which to take a probe. A hold's first is the delivery with the fewest attempts left, since after
-- Retry-After that is the request most sure to be taken. Later ones take turns between the newest and any other, so that
-- a run of events which the receiver always fails on does not hide that it works.
create or replace function firemoot_private.probe_choice(e firemoot_private.sendable_endpoint) returns timestamptz
language plpgsql as $$
begin
  return coalesce(
    (select due_at from firemoot_private.queue where (endpoint_id, due_at) = (e.id, e.probe_due_at) limit 1),
    (with ends (due_at, attempts) as (
       (select due_at, attempts from firemoot_private.queue
        where endpoint_id = e.id and due_at <= now() order by due_at limit 1000)
       union all
       (select due_at, attempts from firemoot_private.queue
        where endpoint_id = e.id and due_at <= now() order by due_at desc limit 1000)
       union all
       (select firemoot_private.time_of(id), 0 from firemoot_private.inbox where endpoint_id = e.id order by id limit 1)
       union all
       (select firemoot_private.time_of(id), 0 from firemoot_private.inbox where endpoint_id = e.id order by id desc limit 1)
     ), least_tried as (
       select min(due_at) as oldest, max(due_at) as newest from ends group by attempts order by attempts limit 1
     )
     select case when e.failed_probes = 0 then (select due_at from ends order by attempts desc, due_at limit 1)
                 when e.failed_probes % 3 = 1 then newest
                 else oldest + (newest - oldest) * random() end
     from least_tried));
end $$;

-- How many of `most` deliveries may go now under batch_wait: whole batches, or all once the oldest has waited its time.
create or replace function firemoot_private.ripe_count(e firemoot_private.sendable_endpoint, since timestamptz, most int)
returns int
language plpgsql set enable_sort = off as $$
declare
  enough constant int := greatest(most, e.batch_size);
begin
  return (
    select case when min(due_at) <= now() - e.batch_wait or min(due_at) is null then most
                else least(most, count(*) - count(*) % e.batch_size) end
    from ((select due_at from firemoot_private.queue
           where endpoint_id = e.id and due_at between since and now() order by due_at limit enough)
          union all
          (select firemoot_private.time_of(id) from firemoot_private.inbox
           where endpoint_id = e.id and id >= firemoot_private.first_id_at(since) order by id limit enough)
          union all
          -- Those that could go in a batch with the first of their key.
          (select null
           from (select id from firemoot_private.queue
                 where e.has_been_ordered and endpoint_id = e.id and due_at between since and now()
                 order by due_at limit enough) head,
           lateral (select key from firemoot_private.line where id = head.id order by key offset 0) own,
           lateral (select is_parked from firemoot_private.line where endpoint_id = e.id and key = own.key
                    order by position, id limit enough) follower
           where follower.is_parked limit enough)) waiting);
end $$;

-- What one endpoint may be sent now, out of `most` deliveries. For a batch, the last entries of `taken` may follow
-- others of their key, whose ids are in `followed`. The dispatcher should ask again in `retry_in` seconds.
create or replace function firemoot_private.take_sendable(
  e firemoot_private.sendable_endpoint, since timestamptz, most int, byte_limit bigint, may_exceed boolean, suspect uuid,
  out taken firemoot_private.queue[], out followed uuid[], out start_in float8, out resume_at timestamptz,
  out retry_in float8)
language plpgsql as $$
declare
  is_probe constant boolean := e.held_until is not null;
  is_limited constant boolean := e.max_in_flight is not null or e.rate_limit is not null;
  has_more_turns boolean := false;
  part record;
  requests int;
begin
  start_in := 0;
  retry_in := 0;
  if e.is_suspended then
    resume_at := case when firemoot_private.bury_waiting(e.id, e.project) then since end;
    return;
  elsif is_probe then
    perform from firemoot_private.endpoint_state where endpoint_id = e.id and held_until <= now() for update skip locked;
    if not found then
      retry_in := 0.1;
      return;
    end if;
  end if;

  if is_limited or e.has_been_ordered then
    -- Limits count requests, and under one each claim of batches is a single request.
    part := firemoot_private.allowance(e, case when is_limited and e.batch_size is not null then 1 else most end);
    start_in := part.start_in;
    if part.requests = 0 then
      resume_at := since;
      retry_in := greatest(start_in - 0.05, case when is_limited then 0.025 else 0.005 end);
      return;
    end if;
    most := case when is_limited and e.batch_size is not null then e.batch_size else part.requests end;
  end if;
  if is_limited and e.batch_size is not null then
    byte_limit := least(byte_limit, 1 << 20);
  end if;
  if e.has_been_ordered then
    has_more_turns := firemoot_private.give_turns(e.id, now() - e.batch_wait);
    since := least(since, now() - e.batch_wait);
  end if;

  if suspect is not null then
    delete from firemoot_private.queue q where id = suspect returning array[q] into taken;
    resume_at := since;
  elsif is_probe then
    taken := (firemoot_private.take_due(e.id, e.project, firemoot_private.probe_choice(e), 1, byte_limit, may_exceed)).taken;
  else
    if e.batch_wait > '0' then
      most := firemoot_private.ripe_count(e, since, most);
      retry_in := case when most = 0 then 0.02 else 0 end;
    end if;
    part := firemoot_private.take_due(e.id, e.project, since, most, byte_limit, may_exceed);
    taken := part.taken;
    byte_limit := byte_limit - part.total_bytes;
    resume_at := least(part.resume_at, case when has_more_turns or e.batch_wait > '0' and taken is not null then since end);
  end if;

  if e.has_been_ordered and taken is not null then
    requests := cardinality(taken);
    taken := firemoot_private.park_followers(taken);
    if coalesce(cardinality(taken), 0) <= requests / 2 and (resume_at is not null or is_probe) then
      -- A long run of followers would otherwise be parked a few at a time, with other keys waiting behind it.
      part := firemoot_private.take_queued(e.id, since, 2000, 1::bigint << 62, true);
      insert into firemoot_private.queue select * from unnest(firemoot_private.park_followers(part.taken));
      resume_at := least(resume_at, case when is_probe then since end);
    end if;
    if e.batch_size > 1 and not is_probe and suspect is null and cardinality(taken) < most then
      part := firemoot_private.take_followers(taken, e.batch_size - 1, most - cardinality(taken), byte_limit);
      taken := taken || part.followers;
      followed := part.followed;
    end if;
  end if;

  if taken is not null and is_probe then
    update firemoot_private.endpoint_state set held_until = now() + e.timeout + interval '5 s', probe_due_at = null
    where endpoint_id = e.id;
  end if;
  if taken is not null and e.rate_limit is not null then
    requests := case when e.batch_size is null then cardinality(taken) else 1 end;
    update firemoot_private.pace
    set next_at = clock_timestamp() + make_interval(secs => start_in + requests / e.rate_limit::float8)
    where endpoint_id = e.id;
    retry_in := greatest(start_in + requests / e.rate_limit::float8 - 0.05, 0);
  end if;
end $$;

-- The arrays have one entry for each endpoint. Each that is not paused gets a row without an id, which has `config` if
-- the caller's revision is stale, and then its deliveries. For a held endpoint there is at most one, its probe.
-- A body of more than `total_bytes` is left out, for dispatch_body to bring once the claim has committed.
create or replace function firemoot.dispatch_claim(
  claimer uuid, lease_ids uuid[], endpoint_ids uuid[], revisions uuid[], counts int[], byte_limits bigint[],
  may_exceed boolean[], cursors timestamptz[], total_bytes bigint
) returns table (
  lease_id uuid, config json, is_held boolean, start_in float8, resume_at timestamptz, retry_in float8,
  id uuid, attempts int, due_at timestamptz, format text, type text, bytes int, content text,
  project text, follows uuid)
language plpgsql security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set work_mem = '32MB' as $$
#variable_conflict use_column
declare
  isolation constant record := firemoot_private.isolation(claimer);
  bytes_left bigint := total_bytes;
  e firemoot_private.sendable_endpoint;
  place int;
  sendable record;
  taken firemoot_private.queue[];
  bodiless firemoot_private.queue[];
  with_body bigint;
  commit_mode text;
begin
  for place in 1 .. cardinality(endpoint_ids) loop
    select * into e from firemoot_private.sendable_endpoint where id = endpoint_ids[place];
    continue when not found;
    lease_id := lease_ids[place];
    config := case when e.revision is distinct from revisions[place] then firemoot_private.config_of(e.id) end;
    is_held := e.is_suspended or e.held_until is not null;

    if counts[place] = 0 or bytes_left <= 0 or (isolation.is_needed and isolation.endpoint_id is distinct from e.id) then
      start_in := 0; resume_at := cursors[place]; retry_in := case when isolation.is_needed then 0.025 else 0 end;
      return next;
      continue;
    end if;
    -- A caller that has yet to learn the batch size may have asked for less than one batch.
    sendable := firemoot_private.take_sendable(
      e, cursors[place], greatest(counts[place], e.batch_size), least(byte_limits[place], bytes_left), may_exceed[place],
      isolation.suspect);
    taken := sendable.taken; start_in := sendable.start_in; resume_at := sendable.resume_at; retry_in := sendable.retry_in;
    return next;
    continue when taken is null;

    return query
    select lease_id, null::json, null::boolean, null::float8, null::timestamptz, null::float8,
           q.id, q.attempts, q.due_at, b.format, b.type, q.bytes, case when q.bytes <= total_bytes then b.content end,
           -- What was queued while the endpoint had all_projects still names its project.
           coalesce(case when e.project = 'default' and exists (select from firemoot_private.body_project)
                      then (select project from firemoot_private.body_project p where p.id = b.id) end,
                    case when e.all_projects then e.project end),
           (sendable.followed)[ordinality - cardinality(taken) + cardinality(sendable.followed)]
    from unnest(taken) with ordinality q,
         lateral (select * from firemoot_private.body where id = firemoot_private.body_of(q.id) offset 0) b;
    get diagnostics with_body = row_count;
    if with_body < cardinality(taken) then
      select array_agg(q) filter (where b.id is not null), array_agg(q) filter (where b.id is null) into taken, bodiless
      from unnest(taken) q
      left join lateral (select id from firemoot_private.body where id = firemoot_private.body_of(q.id) offset 0) b on true;
      perform firemoot_private.bury_bodiless(bodiless);
      continue when taken is null;
    end if;

    insert into firemoot_private.lease
    values (lease_id, e.id, firemoot_private.lease_end(e.timeout), cardinality(taken), taken, claimer)
    returning bytes_left - (select sum(bytes) from unnest(taken)) into bytes_left;
  end loop;

  -- A claim that a crash undoes leaves its deliveries in the queue, so it need not wait for the disk.
  commit_mode := set_config('synchronous_commit', 'off', true);
  perform firemoot.dispatch_deadline();
end $$;
comment on function firemoot.dispatch_claim is 'For the dispatcher: leases due deliveries.';

-- In pieces, so that a caller on a slow link can put off its deadline as each one goes out.
create or replace function firemoot.dispatch_body(delivery_id uuid) returns setof bytea
language sql security definer set search_path = pg_catalog, pg_temp
begin atomic
  select substr(whole, start, 65536)
  from (select convert_to(content, 'UTF8') as whole from firemoot_private.body
        where id = firemoot_private.body_of(delivery_id) offset 0) body,
       generate_series(1, length(whole), 65536) start;
end;
comment on function firemoot.dispatch_body is 'For the dispatcher: a body that was too large for its claim.';
