-- Order by key. A delivery is sent only while no other of its key has an earlier position in `line`.
--
-- A claim parks one that must wait. Whoever removes a delivery from a line leaves a `turn`, and a later claim frees the
-- next. Claims for the endpoint take turns, so a turn is never used up before the parking that it must undo.
--
-- Once `line` has been vacuumed empty, its two indexes look alike to the planner, and the wrong one is read whole. So each
-- look-up asks for the order of the right one, and sorting is off.

-- A position is where the WAL stood when the event was written. A sequence would do, but drawing from one changes the
-- application's lastval(). WAL starts over in a restored database, so each restore adds a step to every later position.
create or replace function firemoot_private.position_origin() returns text
language sql stable
return (select system_identifier || ' ' || 'firemoot_private.line'::regclass::oid from pg_control_system());

create or replace function firemoot_private.position_offset() returns bigint
language sql stable
return coalesce((
  select split_part(value, '+', 2)::bigint + case when split_part(value, '+', 1) = firemoot_private.position_origin()
                                             then 0 else 1::bigint << 52 end
  from firemoot_private.setting where name = 'position_origin'), 0);

create or replace function firemoot_private.next_position() returns bigint
language plpgsql as $$
begin
  return (pg_current_wal_insert_lsn() - '0/0')::bigint + firemoot_private.position_offset();
end $$;

-- It changes no offset. It only lets the next restore tell that it is one.
create or replace function firemoot_private.note_position_origin() returns void
language plpgsql as $$
declare
  noted constant text := firemoot_private.position_origin() || '+' || firemoot_private.position_offset();
begin
  if not exists (select from firemoot_private.setting where (name, value) = ('position_origin', noted)) then
    insert into firemoot_private.setting values ('position_origin', noted)
    on conflict (name) do update set value = noted;
  end if;
end $$;

-- For deliveries that have been delivered or removed.
create or replace function firemoot_private.leave_lines(delivery_ids uuid[]) returns void
language plpgsql set enable_sort = off set jit = off as $$
declare
  woken bigint;
begin
  with gone as (
    delete from firemoot_private.line
    where ctid = any (array(select ctid from firemoot_private.line where id = any (delivery_ids) order by id))
    returning endpoint_id, key
  ), noted as (
    insert into firemoot_private.turn
    select endpoint_id, firemoot_private.new_id(clock_timestamp()), array_agg(key) from gone group by endpoint_id
    returning endpoint_id
  )
  select count(firemoot_private.wake(endpoint_id, now())) into woken from noted;
end $$;

-- Queues the parked deliveries whose turn has come, and tells whether more turns may be left.
-- They are due from `due_from` at the earliest, so one that has already waited its batch_wait does not wait it again.
create or replace function firemoot_private.give_turns(endpoint uuid, due_from timestamptz) returns boolean
language plpgsql set enable_sort = off as $$
declare
  most constant int := 100;
  used bigint;
  heads uuid[];
begin
  with ended as (
    delete from firemoot_private.turn where ctid = any (array(
      select ctid from firemoot_private.turn where endpoint_id = endpoint order by id limit most for update skip locked))
    returning keys
  )
  select (select count(*) from ended), array(
    select distinct head.id from ended, unnest(keys) turn (key),
    lateral (select id from firemoot_private.line where endpoint_id = endpoint and key = turn.key
             order by position, id limit 1) head)
  into used, heads;
  if used = 0 then
    return false;
  end if;

  with freed as (
    update firemoot_private.line set is_parked = false where ctid = any (array(
      select ctid from firemoot_private.line where id = any (heads) and is_parked order by id for update skip locked))
    returning *
  )
  insert into firemoot_private.queue
  select id, endpoint_id, least(greatest(firemoot_private.time_of(id), due_from), now()), attempts, bytes, event_type
  from freed;

  -- An operator's open transaction has these. If it rolls back, they still need their turn.
  insert into firemoot_private.turn
  select endpoint, firemoot_private.new_id(clock_timestamp()), array_agg(key)
  from (select key from firemoot_private.line where id = any (heads) and is_parked order by id) locked having count(*) > 0;
  return used = most;
end $$;

-- Parks those that have an earlier delivery in one of their lines, and returns the others.
create or replace function firemoot_private.park_followers(taken firemoot_private.queue[]) returns firemoot_private.queue[]
language plpgsql set enable_sort = off as $$
declare
  heads firemoot_private.queue[];
begin
  with judged as materialized (
    select q, (select ctid from firemoot_private.line own
               where id = q.id and (select id from firemoot_private.line
                                    where endpoint_id = own.endpoint_id and key = own.key
                                    order by position, id limit 1) <> q.id
               order by key limit 1) as blocked_row
    from unnest(taken) q
  ), parked as (
    update firemoot_private.line set is_parked = true, attempts = (q).attempts from judged where ctid = blocked_row
  )
  select array_agg(q) into heads from judged where blocked_row is null;
  return heads;
end $$;

-- For a batch: takes the parked deliveries that come straight after each of `heads` in its line, to go in its request.
create or replace function firemoot_private.take_followers(
  heads firemoot_private.queue[], most_each int, most int, byte_limit bigint,
  out followers firemoot_private.queue[], out followed uuid[])
language plpgsql set enable_sort = off as $$
begin
  with runs as (
    select head.id as head_id, head.due_at, next.*, sum(next.bytes) over (rows unbounded preceding) as bytes_so_far
    from unnest(heads) head,
    lateral (select * from firemoot_private.line where id = head.id order by key offset 0) own,
    lateral (
      select row_id, bytes,
             bool_and(is_parked and not exists (select from firemoot_private.line other
                                                where other.id = later.id and other.key <> own.key order by other.key offset 0))
               over (rows unbounded preceding) as is_unbroken
      from (select ctid as row_id, id, bytes, is_parked from firemoot_private.line
            where endpoint_id = own.endpoint_id and key = own.key and (position, id) > (own.position, own.id)
            order by position, id limit most_each) later) next
    -- One that is being retried may be what its receiver rejects.
    where head.attempts = 0 and is_unbroken
    limit most
  ), chosen as materialized (
    select * from runs where bytes_so_far <= byte_limit
  ), locked as materialized (
    select array(select ctid from firemoot_private.line where ctid = any (array(select row_id from chosen))
                 for update skip locked) as row_ids
  ), freed as (
    -- All or none, since a gap would let a later one overtake.
    update firemoot_private.line l set is_parked = false
    from chosen
    where l.ctid = row_id and (select cardinality(row_ids) from locked) = (select count(*) from chosen)
    returning (l.id, l.endpoint_id, due_at, l.attempts, l.bytes, l.event_type)::firemoot_private.queue as q,
              head_id, l.position, l.id
  )
  select array_agg(q order by position, id), array_agg(head_id order by position, id) into followers, followed from freed;
end $$;
