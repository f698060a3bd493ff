-- Removes up to `batch` of a deleted endpoint's deliveries from each table, and counts them.
create or replace function firemoot_private.clear_endpoint(endpoint uuid, batch int) returns bigint
language plpgsql set enable_seqscan = off set enable_hashjoin = off set enable_mergejoin = off set jit = off as $$
declare
  table_name text;
  ids uuid[];
  removed bigint := 0;
begin
  foreach table_name in array '{queue,dead,delivered}'::text[] loop
    execute format(
      'with gone as (
         delete from firemoot_private.%1$I where ctid = any (array(
           select ctid from firemoot_private.%1$I where endpoint_id = $1 limit $2 for update skip locked))
         returning id)
       select array_agg(id) from gone', table_name)
    into ids using endpoint, batch;
    removed := removed + firemoot_private.release(ids);
  end loop;

  removed := removed + firemoot_private.release(array(
    select id from firemoot_private.line where endpoint_id = endpoint and is_parked limit batch for update skip locked));
  with gone as (
    delete from firemoot_private.inbox where ctid = any (array(
      select ctid from firemoot_private.inbox where endpoint_id = endpoint limit batch for update skip locked))
    returning true
  )
  select removed + count(*) into removed from gone;
  return removed;
end $$;

-- A tombstone goes once nothing can add to its endpoint any more, and nothing of it is left.
create or replace function firemoot_private.prune_endpoints(batch int, out removed bigint, out more boolean)
language plpgsql as $$
declare
  tombstone record;
  -- A snapshot that is newer than a tombstone's last change knows of the delete. Any role sees these columns.
  oldest_age constant int := (
    select max(age(xid)) from (
      select unnest(array[backend_xmin, backend_xid]) from pg_stat_activity
      where datname = current_database() and pid <> pg_backend_pid() and usesysid is not null
      union all
      select transaction from pg_prepared_xacts where database = current_database()) open (xid));
begin
  removed := 0;
  more := false;
  for tombstone in select id, cleared_at, age(xmin) from firemoot_private.endpoint where deleted_at is not null loop
    removed := removed + firemoot_private.clear_endpoint(tombstone.id, batch);
    more := removed >= batch;
    exit when more;

    if tombstone.cleared_at is null then
      update firemoot_private.endpoint set cleared_at = clock_timestamp() where id = tombstone.id;
    elsif coalesce(tombstone.age > oldest_age, true)
      and not exists (select from firemoot_private.delivery where endpoint_id = tombstone.id) then
      delete from firemoot_private.activity where endpoint_id = tombstone.id;
      delete from firemoot_private.turn where endpoint_id = tombstone.id;
      delete from firemoot_private.endpoint_state where endpoint_id = tombstone.id;
      delete from firemoot_private.pace where endpoint_id = tombstone.id;
      delete from firemoot_private.endpoint where id = tombstone.id;
    end if;
  end loop;
end $$;

-- Looks at the next `batch` rows of `delivered` or `dead` that are old enough to have finished before the cutoff.
-- `finished_at` is an expression over the row.
create or replace function firemoot_private.prune_history(
  table_name text, finished_at text, cutoff timestamptz, batch int,
  inout after uuid, out removed bigint, out more boolean)
language plpgsql as $$
declare
  ids uuid[];
begin
  execute format(
    'with seen as materialized (
       select id, %2$s < $1 as expired from firemoot_private.%1$I
       where id > $2 and id < firemoot_private.first_id_at($1) order by id limit $3
     ), gone as (
       delete from firemoot_private.%1$I where ctid = any (array(
         select ctid from firemoot_private.%1$I
         where id = any (array(select id from seen where expired)) and %2$s < $1 for update skip locked))
       returning id
     )
     select (select array_agg(id) from gone), (select id from seen order by id desc limit 1),
            (select count(*) = $3 from seen)', table_name, finished_at)
  into ids, after, more
  using cutoff, coalesce(after, '00000000-0000-0000-0000-000000000000'), batch;
  removed := firemoot_private.release(ids);
end $$;

-- Deletes up to `batch` rows that pass the condition on `t`, and tells whether there may be more.
create or replace function firemoot_private.prune_rows(table_name text, condition text, cutoff timestamptz, batch int)
returns boolean
language plpgsql as $$
declare
  removed bigint;
begin
  execute format(
    'delete from firemoot_private.%1$I where ctid = any (array(
       select ctid from firemoot_private.%1$I t where %2$s limit $2 for update skip locked))', table_name, condition)
  using cutoff, batch;
  get diagnostics removed = row_count;
  return removed = batch;
end $$;

-- One short step of a pass. Start at stage 0 with a null `after`, and pass the results back until stage is null.
create or replace function firemoot_private.prune_step(inout stage int, inout after uuid, out removed bigint)
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off
set jit = off as $$
declare
  batch constant int := 2000;
  more boolean;
begin
  removed := 0;
  -- One pass at a time: two would meet on shared bodies.
  perform pg_advisory_xact_lock('firemoot_private.body'::regclass::int, 0);
  case stage
    when 0 then
      select * into after, removed, more from firemoot_private.prune_history(
        'delivered', 'started_at', now() - firemoot_private.setting_interval('keep_delivered'), batch, after);
    when 1 then
      -- One that waits for its body has not ended yet.
      select * into after, removed, more from firemoot_private.prune_history(
        'dead', 'case when not exists (select from firemoot_private.awaited_body where delivery_id = id) then died_at end',
        now() - firemoot_private.setting_interval('keep_dead'), batch, after);
    when 2 then
      select * into removed, more from firemoot_private.prune_endpoints(batch);
    when 3 then
      more := firemoot_private.prune_rows(
        'idempotency_key', 'created_at < $1', now() - firemoot_private.setting_interval('keep_idempotency_keys'), batch);
    when 4 then
      -- No reminder looks further back than the longest interval plus an hour.
      more := firemoot_private.prune_rows('reminded', 'reminded_at < $1', now() - interval '26 h', batch);
    when 5 then
      -- The buckets with an endpoint's last success and last error stay, for endpoint_stats.
      more := firemoot_private.prune_rows('activity', $condition$bucket < $1
        and (delivered = 0 or exists (select from firemoot_private.activity newer
             where newer.endpoint_id = t.endpoint_id and newer.bucket > t.bucket and newer.delivered > 0))
        and (failed = 0 or exists (select from firemoot_private.activity newer
             where newer.endpoint_id = t.endpoint_id and newer.bucket > t.bucket and newer.failed > 0))$condition$,
        now() - interval '25 h', batch);
    when 6 then
      more := firemoot_private.revive_restored(batch);
    when 7 then
      more := firemoot_private.prune_rows('lapse', $condition$
        not exists (select from firemoot_private.queue where id = delivery_id)
        and delivery_id not in (select q.id from firemoot_private.lease, unnest(held) q)$condition$, null, batch);
    when 8 then
      more := firemoot_private.prune_rows('event', 'id < firemoot_private.first_id_at($1)', case
        when firemoot_private.setting_value('keep_events') = 'off' then now()
        else now() - firemoot_private.setting_interval('keep_events') end, batch);
    when 9 then
      -- A login lasts 12 hours.
      more := firemoot_private.prune_rows('submission', 'sent_at < $1', now() - interval '13 h', batch)
              or firemoot_private.prune_rows('token', 'expires_at < $1', now(), batch);
  end case;
  if not more then
    stage := nullif(stage + 1, 10);
    after := null;
  end if;
end $$;

create or replace function firemoot.prune() returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  stage int := 0;
  after uuid;
  removed bigint;
  total bigint := 0;
begin
  while stage is not null loop
    select * into stage, after, removed from firemoot_private.prune_step(stage, after);
    total := total + removed;
  end loop;
  return total + firemoot_private.count_on_workers('firemoot.prune', '[]');
end $$;
comment on function firemoot.prune is
  'Removes what is past the keep_ settings, as a dispatcher does, and counts the deliveries removed.';
