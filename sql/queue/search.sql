-- The deliveries of an idempotency key, in one project or in any that has an endpoint.
create or replace function firemoot_private.keyed_deliveries(key text, in_project text) returns setof firemoot.deliveries
language sql stable
begin atomic
  select d.*
  from (select in_project union select project from firemoot_private.live_endpoint where in_project is null) projects (name)
  join firemoot_private.idempotency_key k on k.event_id = firemoot_private.keyed_id(name, key),
  firemoot.deliveries_of(firemoot_private.event_id_of(k.event_id)) d;
end;

-- SQL that tells whether delivery `d` fits a pattern of `$1` in its body or its ordering key, or has the ordering key `$2`.
-- Once it is delivered, only the event log knows its key.
create or replace function firemoot_private.search_sql(has_text boolean, has_key boolean) returns text
language sql immutable
return (
  select concat_ws(' and ', 'true', case when has_text then format(
    $sql$(d.id = any ($3) or %s or lower(coalesce(
      (select content from firemoot_private.body where id = firemoot_private.body_of(d.id)),
      (select data from firemoot_private.inbox where (endpoint_id, id) = (d.endpoint_id, d.id)))) like any ($1))$sql$,
    format(keys, 'lower(key) like any ($1)')) end, case when has_key then format(keys, 'key = $2') end)
  from (values ($sql$(exists (select from firemoot_private.line where id = d.id and %1$s offset 0) or ($4 and exists (
      select from firemoot_private.event e, lateral (select ordering_key) k (key)
      where e.id >= firemoot_private.first_id_at(firemoot_private.time_of(d.id))
        and e.id < firemoot_private.first_id_at(firemoot_private.time_of(d.id) + '1 us') and e.type = d.event_type and %1$s)))$sql$)) parts (keys));

-- Looks through deliveries from the newest, until it has `most` or `patience` is up. `reached` is the last that it
-- looked at, to pass as the filter's `before` next time, and is null once it has looked at them all.
create or replace function firemoot_private.find_local_deliveries(
  in_project text, filter jsonb, most int, patience interval, out ids uuid[], out reached uuid)
language plpgsql set jit = off set cursor_tuple_fraction = 0.000001 as $$
declare
  give_up_at constant timestamptz := clock_timestamp() + patience;
  endpoint constant uuid := filter ->> 'endpoint';
  search constant text := filter ->> 'search';
  patterns constant text[] := array(
    select distinct '%' || regexp_replace(lower(spelling), $re$[%_\\]$re$, $re$\\\&$re$, 'g') || '%'
    from (select search union select jsonb_array_elements_text(filter -> 'spellings')) spellings (spelling));
  is_narrow constant boolean := num_nonnulls(in_project, endpoint) > 0;
  endpoints constant uuid[] := array(
    select id from firemoot_private.live_endpoint where is_narrow and coalesce(project = in_project, true) and coalesce(id = endpoint, true));
  -- These are found without a scan, however old they are.
  keyed constant uuid[] := array(
    select id from firemoot_private.keyed_deliveries(coalesce(filter ->> 'idempotency_key', search), in_project)
    where coalesce(filter ->> 'idempotency_key', search) is not null
      and coalesce(event_id = filter ->> 'event_id', true)
    union all
    select id from firemoot.deliveries_of(coalesce(filter ->> 'event_id', search)) where filter ->> 'idempotency_key' is null);
  source constant text := concat_ws(' and ',
    'select id, endpoint_id, event_type from firemoot_private.delivery where true',
    'id >= ' || quote_literal(firemoot_private.first_id_at((filter ->> 'since')::timestamptz)),
    'id < ' || quote_literal(firemoot_private.first_id_at((filter ->> 'until')::timestamptz)),
    'id < ' || quote_literal((filter ->> 'before')::uuid), 'status = ' || quote_literal(filter ->> 'status'),
    'finished_at <= ' || quote_literal((filter ->> 'finished_by')::timestamptz));
  -- What no index serves is tested row by row, so that the clock can be read in between.
  tests constant text := concat_ws(' and ',
    case when is_narrow then 'd.endpoint_id in (select unnest($5))'
         else 'd.endpoint_id not in (select id from firemoot_private.endpoint where deleted_at is not null)' end,
    case when filter ->> 'event_type' is not null then
      format('(d.event_type = %L or starts_with(d.event_type, %L))', filter ->> 'event_type',
             regexp_replace(regexp_replace(filter ->> 'event_type', '([^.*])$', $re$\1.$re$), '[*]$', '')) end,
    firemoot_private.search_sql(search is not null, filter ->> 'ordering_key' is not null));
  sources text[] := array[source];
  candidates refcursor;
  is_match boolean;
begin
  ids := '{}';
  if coalesce(filter ->> 'idempotency_key', filter ->> 'event_id') is not null then
    sources := array[source || ' and id = any ($3)'];
  elsif is_narrow and cardinality(endpoints) <= 50 then
    sources := array(select format('%s and endpoint_id = %L', source, id) from unnest(endpoints) id);
  end if;
  if sources = '{}' then
    return;
  end if;

  open candidates for execute format('select d.id, %s from (select * from (%s) d order by id desc offset 0) d',
                                     tests, '(' || array_to_string(sources, ' order by id desc) union all (') || ' order by id desc)')
  using patterns, filter ->> 'ordering_key', keyed, firemoot_private.setting_value('keep_events') <> 'off', endpoints;
  loop
    fetch candidates into reached, is_match;
    exit when not found;
    if is_match then
      ids := ids || reached;
    end if;
    exit when cardinality(ids) >= most or clock_timestamp() > give_up_at;
  end loop;
  close candidates;

  -- A search that ran out of time still shows what a key or an id gives.
  if reached is not null and cardinality(ids) < most and keyed <> '{}' and filter ->> 'before' is null and search is not null then
    execute format('select $6 || array(select id from (%s and id = any ($3) and id < $7) d where %s order by id desc limit $8)', source, tests)
    into ids using patterns, filter ->> 'ordering_key', keyed, true, endpoints, ids, reached, most - cardinality(ids);
  end if;
end $$;

-- The same over every node, which share the time. It has reached only as far as the slowest of them.
create or replace function firemoot_private.find_deliveries(
  in_project text, filter jsonb, most int, patience interval, out ids uuid[], out reached uuid, out reached_at timestamptz)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  time_each constant interval := patience / (1 + (select count(*) from firemoot_private.linked_worker));
begin
  with part (part_ids, part_reached) as materialized (
    select * from firemoot_private.find_local_deliveries(in_project, filter, most, time_each)
    union all
    select stretch.* from firemoot_private.on_workers(
      'firemoot_private.find_local_deliveries', json_build_array(in_project, filter, most, time_each)) result,
    json_to_record(result) stretch (ids uuid[], reached uuid)
  ), slowest as (
    select part_reached as id from part order by part_reached desc nulls last limit 1
  )
  select array(select match from part, unnest(part_ids) match
               where coalesce(match >= slowest.id or match < part_reached, true) order by match desc), slowest.id
  into ids, reached from slowest;
  if cardinality(ids) > most then
    ids := ids[:most];
    reached := greatest(reached, ids[most]);
  end if;
  reached_at := firemoot_private.time_of(reached);
end $$;
