-- `unopened` is the row of one that is still in the inbox.
create or replace view firemoot_private.delivery as
select id, endpoint_id, event_type, 'pending'::text as status, attempts, due_at as next_attempt_at,
       null::int as last_status, null::text as last_error, null::timestamptz as finished_at,
       null::firemoot_private.inbox as unopened, false as is_unopened
from firemoot_private.queue
union all
select id, endpoint_id, event_type, 'pending', 0, firemoot_private.time_of(id), null, null, null, inbox, true
from firemoot_private.inbox
union all
select id, endpoint_id, event_type, 'pending', attempts, null, null, null, null, null, false
from firemoot_private.line where is_parked
union all
select q.id, lease.endpoint_id, q.event_type, 'processing', q.attempts, null, null, null, null, null, false
from firemoot_private.lease, unnest(lease.held) q
union all
select id, endpoint_id, event_type, 'delivered', attempts, null, status, null,
       started_at + duration_us * interval '1 us', null, false
from firemoot_private.delivered
union all
select id, endpoint_id, event_type, 'dead', attempts, null, last_status, last_error, died_at, null, false
from firemoot_private.dead;

-- The join to `body` is a left join so that Postgres drops it when no column of it is read.
create or replace view firemoot_private.local_deliveries as
select d.id, coalesce(b.event_id, firemoot_private.inbox_event_id((unopened).id, (unopened).event_id)) as event_id,
       d.endpoint_id, e.project, d.event_type, d.status, d.attempts, d.next_attempt_at,
       case when d.finished_at is not null then d.last_status else
         (select status from firemoot_private.attempt where delivery_id = d.id order by started_at desc limit 1)
       end as last_status,
       case when d.finished_at is not null then d.last_error else
         (select error from firemoot_private.attempt where delivery_id = d.id order by started_at desc limit 1)
       end as last_error,
       case when (unopened).id is null then b.content else firemoot_private.inbox_body(
         d.id, (unopened).format, d.event_type, (unopened).is_whole_body, (unopened).data, (unopened).event_id,
         (unopened).event_at, e.project) end as body,
       firemoot_private.time_of(d.id) as created_at, d.finished_at, coalesce(b.format, (unopened).format) as format,
       coalesce((select project from firemoot_private.body_project where id = firemoot_private.body_of(d.id)), e.project)
         as event_project,
       (select min(key) from firemoot_private.line where id = d.id) collate "default" as ordering_key,
       (select head.id from firemoot_private.line own,
        lateral (select id from firemoot_private.line where endpoint_id = own.endpoint_id and key = own.key
                 order by position, id limit 1) head
        where own.id = d.id and head.id <> d.id order by own.key limit 1) as waits_for
from firemoot_private.delivery d
join firemoot_private.live_endpoint e on e.id = d.endpoint_id
left join firemoot_private.body b on b.id = firemoot_private.body_of(d.id);
create or replace view firemoot.deliveries as select * from firemoot_private.local_deliveries;
comment on view firemoot.deliveries is
  'One row for each event and endpoint. Ids sort by creation, so ORDER BY id DESC is newest first, and quick.';

create or replace view firemoot_private.local_used_keys as select event_id, created_at from firemoot_private.idempotency_key;
create or replace view firemoot_private.used_keys as select * from firemoot_private.local_used_keys;

-- An index on event_id would cost every writer. The ids of an event's deliveries start with its time instead.
create or replace function firemoot.deliveries_of(event_id text) returns setof firemoot.deliveries
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
  wanted constant text := lower(btrim(event_id));
  event constant uuid := substring(wanted from '^evt_([0-9a-f]{32})$');
  first_id uuid;
  end_id uuid;
begin
  for first_id, end_id in
    with used as (select created_at from firemoot_private.used_keys k where k.event_id = event)
    select firemoot_private.first_id_at(queued_at), firemoot_private.first_id_at(queued_at + '1 us')
    from (table used union select firemoot_private.time_of(event)
                           where firemoot_private.body_of(event) = event and not exists (table used)) times (queued_at)
  loop
    return query select * from firemoot.deliveries d where d.id >= first_id and d.id < end_id and d.event_id = wanted;
  end loop;
  if first_id is null and event is not null and firemoot_private.setting_interval('keep_idempotency_keys') is not null then
    return query select * from firemoot.deliveries d where d.event_id = wanted;
  end if;
end $$;
comment on function firemoot.deliveries_of is 'The deliveries of the event whose id emit returned, found without a scan.';

create or replace view firemoot.dead_letters as
select * from firemoot.deliveries where status = 'dead';
comment on view firemoot.dead_letters is 'Deliveries that will not be tried again until they are requeued.';

create or replace view firemoot_private.local_attempts as
select delivery_id, attempt, started_at, duration_us * interval '1 us' as duration, status, error, response, endpoint_id
from (
  select delivery_id, endpoint_id, attempt, started_at, duration_us, status, error, response
  from firemoot_private.attempt
  union all
  select id, endpoint_id, attempts, started_at, duration_us, status, null, null
  from firemoot_private.delivered
) a
where endpoint_id in (select id from firemoot_private.live_endpoint);
create or replace view firemoot.attempts as select * from firemoot_private.local_attempts;
comment on view firemoot.attempts is 'Every attempt that was made. response is the first 1 KiB of a failed answer.';
