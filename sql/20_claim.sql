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

create function firemoot_private.config_of(endpoint_id uuid) returns json
language plpgsql stable as $$
begin
  return (
    select json_build_object(
      'revision', revision, 'url', url, 'headers', headers, 'enabled', enabled, 'internal', internal,
      'timeout', extract(epoch from timeout), 'max_in_flight', max_in_flight, 'rate_limit', rate_limit,
      'secret', secret, 'previous_secret', previous_secret,
      'overlap_left', extract(epoch from previous_secret_until - now()))
    from firemoot_private.endpoint where id = endpoint_id);
end $$;

-- The arrays have one entry for each endpoint. Each that may be sent to gets a row without an id,
-- which has `config` if the caller's revision is stale, and then its deliveries, in no set order.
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
  taken firemoot_private.queue[];
  taken_bytes bigint;
  commit_mode text;
begin
  for asked in
    select a.*, e.timeout, e.max_in_flight, e.rate_limit,
           case when e.revision is distinct from revisions[place] then firemoot_private.config_of(e.id) end as config
    from (select place, endpoint_ids[place] as id from generate_subscripts(endpoint_ids, 1) place) a
    join firemoot_private.live_endpoint e on e.id = a.id
    where not e.paused
      and not exists (select from firemoot_private.setting where name = 'paused' and value = 'true')
  loop
    lease_id := lease_ids[asked.place];
    config := asked.config;
    allowed := counts[asked.place];
    start_in := 0;
    if allowed > 0 and total_bytes > 0 and (asked.max_in_flight is not null or asked.rate_limit is not null) then
      select * into allowed, start_in from firemoot_private.allowance(
        asked.id, asked.max_in_flight, asked.rate_limit, allowed, cursors[asked.place]);
    end if;
    return next;
    continue when allowed = 0 or total_bytes <= 0;

    with unqueued as (
      delete from firemoot_private.queue q
      where ctid = any (array(
        select ctid
        from (select ctid, sum(bytes) over (rows unbounded preceding) - bytes as bytes_before
              from (select ctid, bytes from firemoot_private.queue
                    where endpoint_id = asked.id and due_at between cursors[asked.place] and now()
                    order by due_at limit allowed
                    for update skip locked) locked) sized
        where bytes_before < least(byte_limits[asked.place], total_bytes)))
      returning q, bytes
    )
    select array_agg(q), sum(bytes) into taken, taken_bytes from unqueued;
    continue when taken is null;

    total_bytes := total_bytes - taken_bytes;
    insert into firemoot_private.lease
    values (lease_id, asked.id, now() + asked.timeout + lease_margin, cardinality(taken), taken);

    -- A delivery whose body is not there yet, as during a restore, goes back when the lease expires.
    return query
    select lease_id, null::json, null::int, null::float8, q.id, q.attempts, q.due_at, b.format, b.type, b.content
    from unnest(taken) q
    join firemoot_private.body b on b.id = firemoot_private.body_of(q.id);
  end loop;

  -- A claim that a crash undoes leaves its deliveries in the queue, so it need not wait for the disk.
  commit_mode := set_config('synchronous_commit', 'off', true);
end $$;
comment on function firemoot.dispatch_claim is 'For the dispatcher: leases due deliveries.';
