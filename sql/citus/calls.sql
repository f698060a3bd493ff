-- How the coordinator calls a function on a worker, as a part of its own transaction.

-- Inserting a row makes the call.
create or replace view firemoot_private.local_call as
select null::text as function, null::json as arguments, null::json as caller, null::json as result;

-- postgres_fdw works in REPEATABLE READ, in which a delivery that a dispatcher moves meanwhile would fail the call.
create or replace function firemoot_private.go_on_in_read_committed() returns void
language c as 'MODULE_PATHNAME', 'go_on_in_read_committed_wrapper';

create or replace function firemoot_private.make_call() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  perform firemoot_private.go_on_in_read_committed();
  -- As a part of the caller's distributed transaction, it is seen by Citus's deadlock detector.
  perform pg_catalog.assign_distributed_transaction_id(initiator_node_identifier, transaction_number, transaction_stamp)
  from json_to_record(new.caller) caller (initiator_node_identifier int, transaction_number bigint, transaction_stamp timestamptz)
  where (pg_catalog.get_current_transaction_id()).transaction_number = 0;
  execute format('select to_json(%s(%s))', new.function::regproc, (
    select string_agg(quote_nullable(argument), ', ') from json_array_elements_text(new.arguments) argument)) into new.result;
  return new;
end $$;

create or replace trigger make_call instead of insert on firemoot_private.local_call
for each row execute function firemoot_private.make_call();

-- Returns the id of this distributed transaction, or null where there are no workers to call.
create or replace function firemoot_private.begin_calls() returns json
language plpgsql as $$
begin
  if firemoot_private.citus_role() is distinct from 'coordinator' then
    return null;
  elsif current_setting('firemoot.way_to_workers', true) is distinct from 'calls' then
    perform firemoot_private.join_cluster();
    perform firemoot_private.choose_way_to_workers('calls');
    -- This makes it a distributed transaction.
    lock table firemoot_citus.shared_row in access share mode;
  end if;
  return to_json(pg_catalog.get_current_transaction_id());
end $$;
