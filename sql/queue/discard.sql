-- Removes what belongs to deliveries that were just deleted, and counts them.
-- It is planned for each call, since a plan from when `body` was small would read all of it.
create or replace function firemoot_private.release(delivery_ids uuid[]) returns bigint
language plpgsql set plan_cache_mode = force_custom_plan as $$
begin
  delete from firemoot_private.attempt where delivery_id = any (delivery_ids);
  perform firemoot_private.leave_lines(delivery_ids);

  merge into firemoot_private.body b
  using (select firemoot_private.body_of(id) as id, count(*) from unnest(delivery_ids) id group by 1 order by 1) gone
  on b.id = gone.id
  when matched and b.holders <= gone.count then delete
  when matched then update set holders = b.holders - gone.count;

  delete from firemoot_private.body_project p
  where id = any (array(select firemoot_private.body_of(id) from unnest(delivery_ids) id))
    and not exists (select from firemoot_private.body where id = p.id);
  return coalesce(cardinality(delivery_ids), 0);
end $$;

create or replace function firemoot.discard(id uuid) returns boolean
language plpgsql security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan set enable_seqscan = off
set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off set jit = off as $$
#variable_conflict use_column
declare
  target constant uuid := id;
begin
  delete from firemoot_private.queue where id = target;
  if not found then
    delete from firemoot_private.dead where id = target;
  end if;
  if not found then
    delete from firemoot_private.inbox where endpoint_id = any (firemoot_private.inbox_endpoints(target)) and id = target;
    if found then
      return true;
    end if;
    delete from firemoot_private.delivered where id = target;
  end if;
  if not found then
    perform from firemoot_private.line where id = target and is_parked for update;
  end if;
  if not found then
    return firemoot_private.is_true_on_a_worker('firemoot.discard', json_build_array(target));
  end if;

  -- Most deliveries have a body of their own and no more, and `release` would double the cost of this call.
  delete from firemoot_private.body b
  where id = firemoot_private.body_of(target) and holders = 1
    and not exists (select from firemoot_private.line where id = target)
    and not exists (select from firemoot_private.body_project where id = b.id);
  if found then
    delete from firemoot_private.attempt where delivery_id = target;
  else
    perform firemoot_private.release(array[target]);
  end if;
  return true;
end $$;
comment on function firemoot.discard is
  'Removes a delivery with its attempts, and its body if no other has it. False if it is in flight or unknown.';

-- Removes those deliveries wherever they are, and counts them. One that moves meanwhile may be missed.
create or replace function firemoot_private.remove_deliveries(ids uuid[], endpoint_ids uuid[]) returns bigint
language plpgsql set plan_cache_mode = force_custom_plan as $$
declare
  unopened bigint;
  removed uuid[];
begin
  delete from firemoot_private.inbox where (id, endpoint_id) in (select * from unnest(ids, endpoint_ids));
  get diagnostics unopened = row_count;
  with queued as (delete from firemoot_private.queue where id = any (ids) returning id),
       dead as (delete from firemoot_private.dead where id = any (ids) returning id),
       delivered as (delete from firemoot_private.delivered where id = any (ids) returning id),
       parked as (select id from firemoot_private.line where id = any (ids) and is_parked for update)
  select array_agg(id) into removed
  from (table queued union all table dead union all table delivered union all table parked) gone;
  return unopened + firemoot_private.release(removed);
end $$;

-- Takes deliveries out of their leases, so that no result brings them back, and counts them.
create or replace function firemoot_private.remove_in_flight(ids uuid[]) returns bigint
language plpgsql set plan_cache_mode = force_custom_plan as $$
declare
  holder firemoot_private.lease;
  kept firemoot_private.queue[];
  removed uuid[];
begin
  for holder in
    select * from firemoot_private.lease where exists (select from unnest(held) q where q.id = any (ids)) order by id for update
  loop
    kept := array(select q from unnest(holder.held) q where q.id <> all (ids));
    removed := removed || array(select q.id from unnest(holder.held) q where q.id = any (ids));
    update firemoot_private.lease set held = kept, size = cardinality(kept) where id = holder.id;
    -- Dispatchers then hand back what they have claimed for it and not yet sent.
    update firemoot_private.endpoint set revision = gen_random_uuid() where id = holder.endpoint_id;
  end loop;
  return firemoot_private.release(removed);
end $$;

create or replace function firemoot.discard_all(
  endpoint uuid = null, project text = null, event_type text = null,
  since timestamptz = null, until timestamptz = null, containing text = null
) returns bigint
language plpgsql security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan set jit = off as $$
declare
  first_id constant uuid := firemoot_private.first_id_at(coalesce(since, '-infinity'));
  -- What is written from now on is left alone, or a busy database could keep this going for ever.
  end_id constant uuid := firemoot_private.first_id_at(least(until, clock_timestamp()));
  -- The text as it stands inside a JSON string.
  escaped constant text := substr(left(to_json(containing)::text, -1), 2);
  spellings constant text[] := array(select distinct unnest(array[containing, escaped]));
  matching uuid[];
  found_now record;
  total bigint := 0;
begin
  if num_nonnulls(endpoint, project, event_type, since, until, containing) = 0 then
    perform firemoot_private.refuse(
      'discard_all needs at least one filter',
      'Pass endpoint, project, event_type, since, until or containing. For everything, pass since => ''-infinity''.');
  elsif btrim(containing) = '' then
    perform firemoot_private.refuse('containing cannot be blank', 'Pass the text to look for, or leave it out.');
  end if;
  perform firemoot_private.check_filters(endpoint, event_type, since, until);

  -- A replay that is under way would queue what this cannot see.
  perform pg_advisory_xact_lock('firemoot_private.event'::regclass::int, 0);

  -- Kept events belong to no endpoint. Keys are searched in quotes, as a body would hold them.
  if endpoint is null then
    delete from firemoot_private.event e
    where e.id >= first_id and e.id < end_id
      and (discard_all.project is null or e.project = discard_all.project)
      and (discard_all.event_type is null or e.type = discard_all.event_type)
      and (containing is null or exists (
        select from unnest(spellings) text,
             unnest(array[e.data, e.envelope, '"' || e.ordering_key || '"', '"' || e.old_ordering_key || '"']) part
        where strpos(part, text) > 0));
    get diagnostics total = row_count;
  end if;

  matching := array(
    select d.id from firemoot_private.local_deliveries d
    where d.id >= first_id and d.id < end_id
      and (endpoint is null or d.endpoint_id = endpoint)
      and (discard_all.project is null or d.event_project = discard_all.project)
      and (discard_all.event_type is null or d.event_type = discard_all.event_type)
      and (containing is null or strpos(d.body, containing) > 0 or (escaped <> containing and strpos(d.body, escaped) > 0)
           or d.id in (select id from firemoot_private.line, unnest(spellings) text where strpos('"' || key || '"', text) > 0)));

  -- The answer to a batch is logged for each of its items, and may quote any of them.
  if containing is not null then
    update firemoot_private.attempt a set response = null
    where (endpoint is null or a.endpoint_id = endpoint) and (strpos(response, containing) > 0 or strpos(response, escaped) > 0)
      and (discard_all.project is null or exists (
        select from firemoot_private.endpoint e where e.id = a.endpoint_id and (e.project = discard_all.project or e.all_projects)));
  end if;

  -- Deliveries move on meanwhile, so it looks for them again until it finds none. Those in flight go last, since
  -- settling waits for a lease that this transaction has changed.
  for round in 1 .. 1000 loop
    select array_agg(d.id) filter (where status <> 'processing') as resting,
           array_agg(d.endpoint_id) filter (where status <> 'processing') as endpoint_ids,
           array_agg(d.id) filter (where status = 'processing') as in_flight
    into found_now
    from firemoot_private.delivery d where d.id = any (matching);
    if found_now.resting is null and found_now.in_flight is null then
      return total + firemoot_private.count_on_workers(
        'firemoot.discard_all', json_build_array(endpoint, project, event_type, since, until, containing));
    end if;
    total := total + firemoot_private.remove_deliveries(found_now.resting, found_now.endpoint_ids);
    total := total + firemoot_private.remove_in_flight(found_now.in_flight);
  end loop;
  raise serialization_failure using
    message = 'the deliveries kept moving, so nothing was discarded', hint = 'Pause their endpoint, and try again.';
end $$;
comment on function firemoot.discard_all is
  'Removes the deliveries and kept events that match every filter given, those in flight too, and counts them.';
