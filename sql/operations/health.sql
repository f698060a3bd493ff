create or replace view firemoot.event_types as
select type, event_type.description, coalesce(opt_in, source = 'firemoot', false)
         or coalesce(source = 'chat' and type = any (firemoot_private.opt_in_chat_types()), false) as opt_in, coalesce(source, 'defined') as source,
       example::text
from firemoot_private.event_type
full join (
  select type, min(source) as source
  from (
    select firemoot_private.watch_event_type(name, options ->> 'event', operation), 'watch'
    from firemoot_private.watch, jsonb_array_elements_text(options -> 'operations') operation
    union all
    select type, 'chat' from firemoot_private.chat_event_type
    union all
    select unnest(firemoot_private.own_types()), 'firemoot'
  ) wired (type, source)
  group by type
) wired using (type);
comment on view firemoot.event_types is 'The types that define_event described, and those that watches, chat and Firemoot give.';

-- Endpoints that have had work due, and no result, for longer than it takes to recover from a lost dispatcher.
create or replace view firemoot_private.stalled_endpoint as
select e.id
from firemoot_private.sendable_endpoint e join firemoot_private.due on endpoint_id = e.id,
     lateral (select now() - e.timeout - e.batch_wait - interval '40 s' as long_ago) patience
where coalesce(held_until < long_ago, true)
  and (since < long_ago
       or e.id in (select endpoint_id from firemoot_private.lapse where count >= 2)
       or exists (select from firemoot_private.lease where endpoint_id = e.id and (held[1]).due_at < long_ago))
  -- Endpoints that hang take turns for their share of a dispatcher, and a tenant's outage must page nobody.
  and (e.project = 'default'
       or not exists (select from firemoot_private.endpoint_state where endpoint_id = e.id and failing_since is not null))
  and not exists (select from firemoot_private.activity
                  where endpoint_id = e.id and bucket > long_ago - interval '5 min' and last_settled_at > long_ago);

-- Each check gives a problem, with what to do about it, or null.
create or replace function firemoot_private.health_checks() returns table ("check" text, ok boolean, detail text)
language sql security definer set search_path = pg_catalog, pg_temp set jit = off
begin atomic
  select name, problem is null, coalesce(problem, all_well)
  from (values
    ('dispatcher seen', 'A dispatcher is serving this database.',
     (select 'No dispatcher has been seen for 10 s, so nothing is sent. Start `firemoot dispatch`, or read its log.'
      from firemoot_private.service_status() where (dispatcher_seen_at > clock_timestamp() - interval '10 s') is not true)),

    ('worker running', (select all_well from firemoot_private.worker_check), (select problem from firemoot_private.worker_check)),

    ('chores', 'Pruning and reminders have not been failing.',
     (select string_agg(format('Firemoot keeps failing at %s: %s.', chore, error), ' ') || ' Mend that cause; it tries again by itself.'
      from (select * from firemoot_private.failing_chores()
            union all
            select 'pruning', coalesce((select value from firemoot_private.setting where name = 'pruning_error'), 'see the dispatcher''s log')
            where case when not pg_is_in_recovery() then pg_sequence_last_value('firemoot_private.failed_prunings') >= 3 end) failing)),

    ('deliveries moving', 'Every endpoint with work due is being sent to.',
     (select format('Work is due and nothing is being sent, for %s of the endpoints, such as %s. Read the dispatcher''s '
                    'log, and look in pg_locks for a lock on a table of firemoot_private.', count(*), min(id::text))
      from firemoot_private.stalled_endpoint having count(*) > 0)),

    ('backlog age', 'No delivery of project default has been due for more than 5 min.',
     (select format('A delivery has been due for %s. %s', date_trunc('second', oldest_due_age), case
        when firemoot_private.setting_value('paused')::boolean
        then 'Sending is paused: call firemoot.configure(''paused'', ''false'').'
        else 'Find its endpoint in firemoot.endpoint_stats. Fix the receiver, raise its limits, or add a dispatcher.' end)
      from firemoot_private.local_trouble where scope = 'default' and oldest_due_age > '5 min')),

    ('dead letters', 'Project default has no dead letters.',
     (select format('Dead letters: %s. Read last_error in firemoot.dead_letters, fix the cause, then call '
                    'firemoot.requeue_all or firemoot.discard.', dead)
      from firemoot_private.local_trouble where scope = 'default' and dead > 0)),

    ('failing endpoints', 'No endpoint of project default is failing or suspended.',
     (select format('Failing or suspended: %s. Read last_error in firemoot.endpoints, and fix the receiver. Resume a '
                    'suspended one with firemoot.update_endpoint(id, suspended => false).',
                    string_agg(coalesce(name, id::text), ', '))
      from (select * from firemoot_private.local_endpoints where project = 'default' and state in ('failing', 'suspended')
            order by failing_since limit 10) worst
      having count(*) > 0)),

    ('blocked keys', 'No delivery of project default waits behind a dead letter.',
     (select format('Deliveries that wait behind a dead letter of their key: %s. Find it in firemoot.blocked_keys, then '
                    'call firemoot.requeue or firemoot.discard.', sum(waiting))
      from firemoot_private.local_blocked_keys where project = 'default' having sum(waiting) > 0)),

    ('long transaction', 'No transaction has held back vacuum for more than 10 min.',
     (select format('%s has held back vacuum for %s, so the queue cannot reuse its space. %s',
                    holder, date_trunc('second', clock_timestamp() - since), remedy)
      from (select 'Process ' || pid,
                   -- Another role's start time may be hidden. It began before any result that it cannot see was settled.
                   coalesce(xact_start, (select min(last_settled_at) from firemoot_private.activity
                                         where age(xmin) < greatest(age(backend_xmin), age(backend_xid)))),
                   format('End it, or call pg_terminate_backend(%s).', pid)
            from pg_stat_activity
            where datname = current_database() and usesysid is not null and (backend_xmin is not null or backend_xid is not null)
            union all
            select format('Prepared transaction %L', gid), prepared, 'Commit it or roll it back.'
            from pg_prepared_xacts where database = current_database()) open (holder, since, remedy)
      where since < clock_timestamp() - interval '10 min'
      order by since limit 1)),

    ('disabled triggers', 'Every watch and chat trigger is enabled.',
     (select 'Writes to some tables emit nothing. Run: '
             || string_agg(format('ALTER TABLE %s ENABLE TRIGGER %I;', tgrelid::regclass, tgname), ' ')
      from pg_trigger
      where tgenabled in ('D', 'R')
        and (tgfoid, tgname) in (select function, trigger_name from firemoot_private.row_trigger))),

    ('broken wiring', 'Every watch and chat mapping is whole.',
     (select string_agg(distinct problem, ' ') from firemoot_private.wiring_problem)),

    ('publications', 'No publication holds Firemoot''s tables unless it is allowed to.',
     (select format('Publication %s sends out endpoints'' secrets, and halts subscribers that lack Firemoot''s tables. '
                    'Make it list your own tables, or prepare its subscribers and name it in the setting '
                    'allowed_publications.', string_agg(name, ', ' order by name))
      from firemoot_private.unconfirmed_publication having count(*) > 0)),

    ('missing indexes', 'Every chat look-up has an index.',
     (select 'Some chat look-ups scan their table. ' || concat_ws(' ', 'Run: ' || string_agg(distinct statement, ' ' order by statement),
                                                              string_agg(distinct remedy, ' ' order by remedy))
      from firemoot_private.chat_missing_index having count(*) > 0))
  ) checks (name, all_well, problem);
end;

create or replace view firemoot_private.local_health as
select * from firemoot_private.health_checks();
create or replace view firemoot.health as select * from firemoot_private.local_health;
comment on view firemoot.health is 'One row for each check. The detail of one that fails says what to do.';
