create or replace view firemoot_private.waiting as
select id, endpoint_id from firemoot_private.queue
union all
select id, endpoint_id from firemoot_private.inbox
union all
select id, endpoint_id from firemoot_private.line where is_parked;

-- For each endpoint that is not paused, since when it has had a delivery due.
create or replace view firemoot_private.due as
select id as endpoint_id, project, least(
  (select min(due_at) from firemoot_private.queue where endpoint_id = e.id and due_at <= now()),
  (select firemoot_private.time_of(id) from firemoot_private.inbox where endpoint_id = e.id order by id limit 1)) as since
from firemoot_private.live_endpoint e where not paused;

create or replace view firemoot_private.local_endpoint_stats as
select e.id as endpoint_id,
       waiting.count as pending,
       (select count(*) from firemoot_private.dead where endpoint_id = e.id) as dead,
       now() - waiting.oldest as oldest_pending_age,
       (select last_success_at from firemoot_private.activity
        where endpoint_id = e.id and delivered > 0 order by bucket desc limit 1) as last_success_at,
       (select last_error from firemoot_private.activity
        where endpoint_id = e.id and failed > 0 order by bucket desc limit 1) as last_error,
       (select coalesce(sum(size), 0) from firemoot_private.lease where endpoint_id = e.id) as processing
from firemoot_private.live_endpoint e,
lateral (select count(*), min(firemoot_private.time_of(id)) as oldest
         from firemoot_private.waiting where endpoint_id = e.id) waiting;
create or replace view firemoot.endpoint_stats as select * from firemoot_private.local_endpoint_stats;
comment on view firemoot.endpoint_stats is 'Each endpoint''s backlog, dead letters, last success and last error.';

create or replace view firemoot_private.local_activity as
select a.bucket, a.endpoint_id, e.project, a.delivered, a.failed
from firemoot_private.activity a
join firemoot_private.live_endpoint e on e.id = a.endpoint_id
where a.bucket > now() - interval '25 h';
create or replace view firemoot.activity as select * from firemoot_private.local_activity;
comment on view firemoot.activity is 'Successful and failed attempts of the last day, in five-minute buckets.';

create or replace view firemoot_private.local_backlog as
select (select count(*) from firemoot_private.waiting
        where endpoint_id not in (select id from firemoot_private.endpoint where deleted_at is not null)) as pending,
       (select coalesce(sum(size), 0) from firemoot_private.lease) as processing,
       (select count(*) from firemoot_private.dead
        where endpoint_id not in (select id from firemoot_private.endpoint where deleted_at is not null)) as dead,
       (select now() - min(since) from firemoot_private.due) as oldest_due_age;
create or replace view firemoot.backlog as select * from firemoot_private.local_backlog;
comment on view firemoot.backlog is
  'One row of totals. oldest_due_age is how long a delivery has been due, paused endpoints aside.';

create or replace view firemoot_private.local_trouble as
select scope,
       (select count(*) from firemoot_private.dead d join firemoot_private.live_endpoint e on e.id = endpoint_id
        where (project = 'default') = is_default and not firemoot_private.is_test(d.id, event_type)) as dead,
       (select now() - min(since) from firemoot_private.due where (project = 'default') = is_default) as oldest_due_age,
       (select count(*) from firemoot_private.local_endpoints where (project = 'default') = is_default and state = 'failing')
         as failing,
       (select count(*) from firemoot_private.local_endpoints where (project = 'default') = is_default and state = 'suspended')
         as suspended
from (values ('default', true), ('tenants', false)) scopes (scope, is_default);
create or replace view firemoot.trouble as select * from firemoot_private.local_trouble;
comment on view firemoot.trouble is
  'What may need a person: one row for project default, and one for all others. Failed tests are left out.';

create or replace view firemoot_private.local_blocked_keys as
select d.endpoint_id, e.project, head.key collate "default" as ordering_key, d.id as delivery_id, d.last_error, d.died_at,
       (select count(*) - 1 from firemoot_private.line where endpoint_id = head.endpoint_id and key = head.key) as waiting
from firemoot_private.live_endpoint e
join firemoot_private.dead d on d.endpoint_id = e.id
join firemoot_private.line head on head.id = d.id
where e.has_been_ordered
  and head.id = (select id from firemoot_private.line where endpoint_id = head.endpoint_id and key = head.key
                 order by position, id limit 1);
create or replace view firemoot.blocked_keys as select * from firemoot_private.local_blocked_keys;
comment on view firemoot.blocked_keys is
  'Ordering keys that a dead letter blocks until it is requeued or discarded, and how many deliveries wait behind it.';
