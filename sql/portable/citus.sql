-- Only the extension spans a Citus cluster. Here the coordinator's queue is the only one.

create or replace function firemoot_private.share(of_kind text, of_key text, new_content text, changes_routes boolean = false) returns void
language plpgsql as 'begin end';

create or replace function firemoot_private.check_shardable(target regclass) returns void
language plpgsql as $$
begin
  raise feature_not_supported using
    message = format('%s is a Citus table, and this database has the portable install', target),
    hint = 'Only the firemoot extension can watch shards.';
end $$;

create or replace function firemoot.dispatch_workers(out host text, out port int) returns setof record
language plpgsql as 'begin end';
comment on function firemoot.dispatch_workers is 'For the dispatcher: the Citus workers that have queues of their own.';

create or replace function firemoot_private.begin_calls() returns json
language sql immutable return null::json;
