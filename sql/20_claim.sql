-- Claims run many times a second on tables whose size swings from nothing to millions,
-- so their plans are pinned to indexes and do not trust statistics.

-- How many deliveries an endpoint with a limit may be handed now, counting every dispatcher's,
-- and in how many seconds the first of them may start.
create function firemoot_private.allowance(
  endpoint uuid, max_in_flight int, rate_limit int, wanted int, since timestamptz,
  out allowed int, out start_in float8)
language plpgsql as $$
declare
  -- Send times are handed out this far ahead, so that a claim brings a batch.
  horizon constant float8 := 0.1;
  next_free timestamptz;
  moment timestamptz;
begin
  allowed := wanted;
  start_in := 0;
  insert into firemoot_private.pace values (endpoint, now()) on conflict do nothing;
  -- The row's lock makes dispatchers take turns. One that finds it taken comes back shortly.
  select next_at into next_free from firemoot_private.pace where endpoint_id = endpoint for update skip locked;
  if not found then
    allowed := 0;
    return;
  end if;

  if max_in_flight is not null then
    select least(allowed, greatest(max_in_flight - coalesce(sum(size), 0), 0)) into allowed
    from firemoot_private.lease where endpoint_id = endpoint;
  end if;

  if rate_limit is not null then
    moment := clock_timestamp();
    start_in := greatest(extract(epoch from next_free - moment), 0);
    allowed := least(allowed, greatest(ceil((horizon - start_in) * rate_limit), 0));
    update firemoot_private.pace
    set next_at = moment + make_interval(secs => start_in + due.count / rate_limit::float8)
    from (select count(*)
          from (select from firemoot_private.queue
                where endpoint_id = endpoint and due_at between since and now() limit allowed) rows) due
    where endpoint_id = endpoint and due.count > 0;
  end if;
end $$;

-- The arrays have one entry for each endpoint. The answer starts with a row, without an id, for each
-- endpoint that may be sent to; `config` is there if the caller's revision is stale. Deliveries follow.
-- Each endpoint, and the whole claim, may exceed its bytes by one delivery, so that a large one still goes.
create function firemoot.dispatch_claim(
  lease_ids uuid[], endpoint_ids uuid[], revisions uuid[], counts int[], byte_limits bigint[],
  cursors timestamptz[], total_bytes bigint
) returns table (
  lease_id uuid, config json, allowed int, start_in float8,
  id uuid, attempts int, due_at timestamptz, format text, type text, content text)
language plpgsql security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set work_mem = '32MB' as $$
#variable_conflict use_column
declare
  -- A dispatcher has this long, beyond the request itself, to start a delivery and to settle it.
  lease_margin constant interval := '20 s';
  asked record;
  granted int[] := array_fill(0, array[cardinality(lease_ids)]);
  expiries timestamptz[] := array_fill(now(), array[cardinality(lease_ids)]);
begin
  for asked in
    select a.place, e.timeout, e.max_in_flight, e.rate_limit,
           case when e.revision is distinct from revisions[a.place] then json_build_object(
             'revision', e.revision, 'url', e.url, 'headers', e.headers, 'enabled', e.enabled,
             'internal', e.internal, 'timeout', extract(epoch from e.timeout),
             'max_in_flight', e.max_in_flight, 'rate_limit', e.rate_limit,
             'secret', e.secret, 'previous_secret', e.previous_secret,
             'overlap_left', extract(epoch from e.previous_secret_until - now())) end as config
    from unnest(endpoint_ids) with ordinality a (id, place)
    join firemoot_private.live_endpoint e on e.id = a.id
    where not e.paused
      and not exists (select from firemoot_private.setting where name = 'paused' and value = 'true')
  loop
    lease_id := lease_ids[asked.place];
    config := asked.config;
    allowed := counts[asked.place];
    start_in := 0;
    if allowed > 0 and (asked.max_in_flight is not null or asked.rate_limit is not null) then
      select * into allowed, start_in from firemoot_private.allowance(
        endpoint_ids[asked.place], asked.max_in_flight, asked.rate_limit, allowed, cursors[asked.place]);
    end if;
    granted[asked.place] := allowed;
    expiries[asked.place] := now() + asked.timeout + lease_margin;
    return next;
  end loop;

  if 0 = all (granted) then
    return;
  end if;

  -- A claim that a crash undoes leaves its deliveries in the queue, so it need not wait for the disk.
  set local synchronous_commit = off;

  return query
  with picked as materialized (
    select * from (
      select a.place, due.*, sum(due.bytes) over (rows unbounded preceding) - due.bytes as claim_bytes_before
      from generate_subscripts(granted, 1) a (place),
      lateral (
        select locked.*, sum(locked.bytes) over (rows unbounded preceding) - locked.bytes as bytes_before
        from (
          select q.ctid as location, q as queued, q.bytes
          from firemoot_private.queue q
          where q.endpoint_id = endpoint_ids[a.place] and q.due_at between cursors[a.place] and now()
          order by q.due_at
          limit granted[a.place]
          for update skip locked
        ) locked
      ) due
      where due.bytes_before < byte_limits[a.place]
    ) sized
    -- A row whose body is not there yet, as during a restore, stays queued.
    join firemoot_private.body b on b.id = firemoot_private.body_of((sized.queued).id)
    where claim_bytes_before < total_bytes
  ), unqueued as (
    delete from firemoot_private.queue where ctid = any (array(select location from picked))
  ), leased as (
    insert into firemoot_private.lease
    select lease_ids[place], endpoint_ids[place], expiries[place], count(*), array_agg(queued)
    from picked group by place
  )
  select lease_ids[place], null::json, null::int, null::float8,
         (queued).id, (queued).attempts, (queued).due_at, format, type, content
  from picked;
end $$;
comment on function firemoot.dispatch_claim is 'For the dispatcher: leases due deliveries.';
