-- Every node's checks, and one more for the cluster. A worker that is away fails that one, and hides none of the others.
create or replace function firemoot_private.cluster_health() returns table ("check" text, ok boolean, detail text)
language plpgsql security definer set search_path = pg_catalog, pg_temp set client_min_messages = error as $$
declare
  worker firemoot_private.linked_worker;
  failed firemoot_private.local_health[] := '{}';
  failed_there firemoot_private.local_health[];
  problems text[] := array(
    select format(case when not is_active then 'Worker %s:%s is disabled, so its queue waits. Call citus_activate_node.'
                       else 'Worker %s:%s has no copy of the endpoints. Call replicate_reference_tables().' end, host, port)
    from firemoot_private.workers() where not (is_active and has_copy) order by id);
begin
  if not firemoot_private.are_links_current() then
    problems := problems || 'The views do not cover today''s workers. A dispatcher mends that within 10 s, or logs why not.'::text;
  end if;
  for worker in select * from firemoot_private.linked_worker order by address loop
    begin
      -- Only a new connection has a time limit, for a worker that has frozen.
      execute (select format('select %s.postgres_fdw_disconnect(%L)', extnamespace::regnamespace, worker.name)
               from pg_extension where extname = 'postgres_fdw');
      execute format('select array_agg(("check", ok, $1 || detail)::firemoot_private.local_health) from firemoot_private.%I where not ok',
                     worker.name || '_health')
      into failed_there using format('On worker %s: ', worker.address);
      failed := failed || failed_there;
    exception when others then
      problems := problems || format('Worker %s cannot be read, and its queue waits until it is back: %s.', worker.address, sqlerrm);
    end;
  end loop;

  return query
  select own."check", own.ok and others.details is null,
         coalesce(nullif(concat_ws(' ', case when not own.ok then own.detail end, others.details), ''), own.detail)
  from firemoot_private.local_health own,
       lateral (select string_agg(f.detail, ' ') as details from unnest(failed) f where f."check" = own."check") others
  union all
  select 'workers', problems = '{}', coalesce(nullif(array_to_string(problems, ' '), ''), 'Every worker has the endpoints, and answers.');
end $$;
