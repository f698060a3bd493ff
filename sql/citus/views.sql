-- How the coordinator's views cover the cluster.

-- Each has a view named `local_` and then its name, on every node. On the coordinator `view` is then replaced by `query`,
-- in which %s is the rows of all nodes.
create or replace view firemoot_private.cluster_view as
select * from (values
  ('call', null, null),
  ('health', 'firemoot.health', 'select * from firemoot_private.cluster_health()'),
  ('deliveries', 'firemoot.deliveries', '%s'),
  ('attempts', 'firemoot.attempts', '%s'),
  ('events', 'firemoot.events', '%s'),
  ('blocked_keys', 'firemoot.blocked_keys', '%s'),
  ('used_keys', 'firemoot_private.used_keys', '%s'),
  ('activity', 'firemoot.activity', '
    select bucket, endpoint_id, project, sum(delivered)::bigint as delivered, sum(failed)::bigint as failed
    from (%s) nodes group by bucket, endpoint_id, project'),
  ('backlog', 'firemoot.backlog', '
    select sum(pending)::bigint as pending, sum(processing)::bigint as processing, sum(dead)::bigint as dead,
           max(oldest_due_age) as oldest_due_age
    from (%s) nodes'),
  ('endpoint_stats', 'firemoot.endpoint_stats', '
    select endpoint_id, sum(pending)::bigint as pending, sum(dead)::bigint as dead, max(oldest_pending_age) as oldest_pending_age,
           max(last_success_at) as last_success_at, max(last_error) as last_error, sum(processing)::bigint as processing
    from (%s) nodes group by endpoint_id'),
  -- An endpoint is in the worst state that any node has for it.
  ('endpoints', 'firemoot.endpoints', $query$
    select id, name, internal, project, url, description, format, events, enabled, paused, timeout, retry_schedule,
           max_in_flight, rate_limit, created_at, header_names, ordered, batch_size, batch_wait, envelope, all_projects,
           case when state <> 'disabled' and is_suspended then 'suspended' when state = 'active' and is_failing then 'failing'
                else state end as state,
           troubled.failing_since, troubled.last_error, troubled.last_error_at, troubled.held_until, revision, overlap_until
    from firemoot_private.local_endpoints left join (
      select id, bool_or(state = 'suspended') as is_suspended, bool_or(state = 'failing') as is_failing,
             min(failing_since) as failing_since, (array_agg(last_error order by last_error_at desc nulls last))[1] as last_error,
             max(last_error_at) as last_error_at, max(held_until) as held_until
      from (%s) nodes where last_error is not null or held_until is not null or state = 'suspended' group by id
    ) troubled using (id)$query$),
  ('trouble', 'firemoot.trouble', $query$
    select scope, sum(dead)::bigint as dead, max(oldest_due_age) as oldest_due_age,
           (select count(*) from firemoot.endpoints where (project = 'default') = (scope = 'default') and state = 'failing') as failing,
           (select count(*) from firemoot.endpoints where (project = 'default') = (scope = 'default') and state = 'suspended') as suspended
    from (%s) nodes group by scope order by scope$query$)
) views (name, view, query);

-- The views raise this error, since a part of the cluster would pass for the whole.
create or replace function firemoot_private.covers_all_workers() returns boolean
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
  if exists (select from firemoot_private.workers()
             where is_active and has_copy and 'firemoot_worker_' || id not in (select name from firemoot_private.linked_worker)) then
    raise object_not_in_prerequisite_state using
      message = 'a Citus worker has been added, and Firemoot''s views do not cover it yet',
      hint = 'A running dispatcher mends that within 10 s. Without one, run SELECT firemoot.dispatch_workers() as a superuser.';
  end if;
  return true;
end $$;

create or replace function firemoot_private.point_views_at(workers text[]) returns void
language plpgsql as $$
declare
  covering firemoot_private.cluster_view;
begin
  for covering in select * from firemoot_private.cluster_view where view is not null loop
    execute format('create or replace view %s as ', covering.view) || format(covering.query, (
      select format('select * from (%s) nodes where firemoot_private.covers_all_workers()',
                    string_agg(format('select * from firemoot_private.%I', node || '_' || covering.name), ' union all '))
      from unnest('local'::text || workers) node));
  end loop;
end $$;
