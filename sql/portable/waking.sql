-- Writers tell nobody of their commits: NOTIFY takes a lock across the whole cluster, and forbids PREPARE TRANSACTION.
-- A dispatcher's waiting backend looks for itself, but only when some transaction has ended.

create or replace function firemoot_private.wake(endpoint_id uuid, due_at timestamptz) returns boolean
language sql immutable return true;

-- A number that grows whenever a transaction that wrote something ends.
create or replace function firemoot_private.ended_transactions() returns bigint
language sql stable
return pg_snapshot_xmax(pg_current_snapshot())::text::bigint
       - cardinality(string_to_array(split_part(pg_current_snapshot()::text, ':', 3), ','));

-- It looks every millisecond while events flow, and slows to every 80 ms over ten quiet seconds.
-- While they flow it reports only new work, since the dispatcher knows of a backlog, and its polls find the rest.
create or replace function firemoot.dispatch_wait(after bigint, timeout_ms int)
returns table (next_after bigint, endpoint_id uuid, due_at timestamptz)
language plpgsql security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off as $$
declare
  give_up_at constant timestamptz := clock_timestamp() + least(timeout_ms, 1000) * interval '1 ms';
  quiet_for constant interval := clock_timestamp() - (select firemoot_private.time_of(id) from firemoot_private.body order by id desc limit 1);
  shortest_pause constant interval := greatest(least(quiet_for / 125, '80 ms'), '1 ms');
  pause interval := shortest_pause;
  looked_at timestamptz;
  has_slept boolean;
begin
  perform setval('firemoot_private.dispatcher_seen_at', extract(epoch from now())::bigint);
  while clock_timestamp() < give_up_at loop
    -- Sleeps are rounded up to whole milliseconds. PERFORM would start the executor each time.
    has_slept := pg_sleep(date_part('epoch', least(pause, give_up_at - clock_timestamp())) - 0.0001) is null;
    next_after := firemoot_private.ended_transactions();
    continue when next_after = after;
    after := next_after;
    looked_at := clock_timestamp();
    return query select after, due.* from firemoot_private.due_endpoints(looked_at) due
                 where due.due_at > looked_at - interval '0.5 s' or shortest_pause = '80 ms';
    exit when found;
    -- With many endpoints, looking is slow, and gets a tenth of the time.
    pause := greatest(shortest_pause, (clock_timestamp() - looked_at) * 10 - interval '2 ms');
  end loop;
end $$;
comment on function firemoot.dispatch_wait is 'For the dispatcher: waits for commits that queue deliveries.';

-- A client that stops reading would keep its transaction's locks for good. So each function that takes a lock calls this last.
create or replace function firemoot.dispatch_deadline() returns void
language plpgsql as $$
begin
  set local tcp_user_timeout = '8s';
end $$;
comment on function firemoot.dispatch_deadline is 'For the dispatcher: ends this session if its client reads nothing for 8 s.';

create or replace function firemoot_private.service_status(out dispatcher_seen_at timestamptz)
language sql volatile
return case when not pg_is_in_recovery() then to_timestamp(pg_sequence_last_value('firemoot_private.dispatcher_seen_at')) end;

create or replace function firemoot_private.failing_chores(out chore text, out error text) returns setof record
language sql
begin atomic
  select null, null where false;
end;

create or replace function firemoot_private.keep_worker() returns void
language sql
begin atomic
end;

create or replace view firemoot_private.worker_check as
select 'This install needs no background worker.' as all_well, null::text as problem;
