create or replace view firemoot_private.local_endpoints as
select id, name, internal, project, firemoot_private.masked_url(url) as url, description, format, events,
       enabled, paused, timeout, retry_schedule, max_in_flight, rate_limit, created_at,
       array(select jsonb_object_keys(headers)) as header_names,
       ordered, batch_size, batch_wait, envelope, all_projects,
       case when not enabled then 'disabled' when suspended_at is not null then 'suspended' when paused then 'paused'
            when is_failing then 'failing' else 'active' end as state,
       failing_since, last_error, last_error_at, held_until, revision,
       case when previous_secret_until is not null and format = 'standard' then (
         select max(ending) from (select previous_secret_until union all select (older ->> 'until')::timestamptz
                                  from jsonb_array_elements(older_secrets) older) endings (ending)
         where ending > now()) end as overlap_until
from firemoot_private.live_endpoint
left join firemoot_private.endpoint_state on endpoint_id = id;
create or replace view firemoot.endpoints as select * from firemoot_private.local_endpoints;
comment on view firemoot.endpoints is 'Where events are sent. Secrets, header values and URL passwords are not shown.';

create or replace function firemoot_private.store_endpoint(e firemoot_private.endpoint) returns void
language sql
begin atomic
  select firemoot_private.probe_now(id) from firemoot_private.endpoint where id = e.id and url <> e.url;
  -- Time in which nothing was sent does not count toward a suspension.
  update firemoot_private.endpoint_state set failing_since = now()
  where endpoint_id = e.id and failing_since is not null and e.enabled and not e.paused
    and (select paused or not enabled from firemoot_private.endpoint where id = e.id);
  update firemoot_private.endpoint
  set name = e.name, url = e.url, description = e.description, format = e.format, events = e.events,
      enabled = e.enabled, paused = e.paused, internal = e.internal, headers = e.headers, timeout = e.timeout,
      retry_schedule = e.retry_schedule, max_in_flight = e.max_in_flight, rate_limit = e.rate_limit,
      secret = e.secret, previous_secret = e.previous_secret, previous_secret_until = e.previous_secret_until,
      ordered = e.ordered, has_been_ordered = e.has_been_ordered, batch_size = e.batch_size, batch_wait = e.batch_wait,
      envelope = e.envelope, all_projects = e.all_projects, older_secrets = e.older_secrets, revision = e.revision
  where id = e.id;
end;

-- False if its id or its name is taken.
create or replace function firemoot_private.add_endpoint(e firemoot_private.endpoint) returns boolean
language plpgsql as $$
begin
  insert into firemoot_private.endpoint select e.* on conflict do nothing;
  if not found then
    return false;
  end if;
  insert into firemoot_private.pace values (e.id, e.created_at);
  perform firemoot_private.ensure_state(e.id);
  return true;
end $$;

create or replace function firemoot.create_endpoint(
  url text, secret text = null, format text = 'stream', events text[] = null,
  project text = 'default', description text = null, enabled boolean = true,
  headers jsonb = null, timeout interval = null, retry_schedule interval[] = null,
  max_in_flight int = null, rate_limit int = null, name text = null, internal boolean = null,
  ordered boolean = false, batch_size int = null, batch_wait interval = '0', envelope boolean = true,
  all_projects boolean = false
) returns firemoot.created_endpoint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  e firemoot_private.endpoint;
  existing firemoot_private.endpoint;
begin
  e.url := url; e.format := format; e.events := events; e.project := project; e.description := description;
  e.enabled := enabled; e.headers := headers; e.timeout := timeout; e.retry_schedule := retry_schedule;
  e.max_in_flight := max_in_flight; e.rate_limit := rate_limit; e.name := name; e.internal := internal;
  e.ordered := ordered; e.batch_size := batch_size; e.batch_wait := batch_wait; e.envelope := envelope;
  e.all_projects := all_projects;

  loop
    select * into existing from firemoot_private.endpoint x where (x.project, x.name) = (e.project, e.name) for update;
    exit when found;

    e.id := gen_random_uuid();
    e.secret := coalesce(secret, firemoot_private.new_secret());
    e.created_at := clock_timestamp();
    e := firemoot_private.checked_endpoint(e);
    if firemoot_private.add_endpoint(e) then
      return (e.id, firemoot_private.masked_url(e.url), e.secret, e.enabled, e.format);
    end if;
  end loop;

  if secret <> existing.secret then
    raise warning 'endpoint % exists and keeps its secret', firemoot_private.shown(name)
      using hint = 'firemoot.rotate_secret changes a secret.';
  end if;
  e.id := existing.id; e.paused := existing.paused; e.secret := existing.secret;
  e.previous_secret := existing.previous_secret; e.previous_secret_until := existing.previous_secret_until;
  e.older_secrets := existing.older_secrets;
  e := firemoot_private.checked_endpoint(e);
  perform firemoot_private.store_endpoint(e);
  return (e.id, firemoot_private.masked_url(e.url), null::text, e.enabled, e.format);
end $$;
comment on function firemoot.create_endpoint is
  'Registers a URL and returns its secret, once. With a name that its project has, updates that endpoint instead.';

create or replace function firemoot.update_endpoint(
  id uuid, url text = null, format text = null, events text[] = null, description text = null,
  enabled boolean = null, headers jsonb = null, timeout interval = null, retry_schedule interval[] = null,
  max_in_flight int = null, rate_limit int = null, name text = null, internal boolean = null,
  paused boolean = null, reset text[] = null, suspended boolean = null,
  ordered boolean = null, batch_size int = null, batch_wait interval = null, envelope boolean = null,
  all_projects boolean = null
) returns firemoot.endpoints
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  e firemoot_private.endpoint := firemoot_private.existing_endpoint(id, to_change => true);
  given constant jsonb := jsonb_build_object(
    'format', format, 'events', events, 'description', description, 'enabled', enabled, 'headers', headers,
    'timeout', timeout, 'retry_schedule', retry_schedule, 'max_in_flight', max_in_flight,
    'rate_limit', rate_limit, 'name', name, 'internal', internal, 'paused', paused, 'ordered', ordered,
    'batch_size', batch_size, 'batch_wait', batch_wait, 'envelope', envelope, 'all_projects', all_projects);
  changes jsonb := (select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(given) where value <> 'null');
  field text;
  updated firemoot.endpoints;
begin
  for field in select distinct lower(btrim(entry)) from unnest(reset) entry loop
    if (given ? field) is not true then
      perform firemoot_private.refuse(
        format('reset cannot name %s', firemoot_private.shown(field)),
        (select 'It takes ' || string_agg(key, ', ' order by key) || '.' from jsonb_object_keys(given) key));
    elsif changes ? field then
      perform firemoot_private.refuse(format('%s is both given and reset', field), 'Pass one or the other.');
    end if;
    changes := changes || jsonb_build_object(field, null);
  end loop;

  -- Stored headers that are not mentioned are kept, as if each were given as ***.
  changes := jsonb_build_object('headers', (select jsonb_object_agg(key, '***') from jsonb_object_keys(e.headers) key)) || changes;
  e := jsonb_populate_record(e, changes);
  e.url := coalesce(url, e.url);
  e := firemoot_private.checked_endpoint(e);

  if exists (select from firemoot_private.endpoint x where (x.project, x.name) = (e.project, e.name) and x.id <> e.id) then
    raise unique_violation using
      message = format('project %s already has an endpoint named %s',
                       firemoot_private.shown(e.project), firemoot_private.shown(e.name)),
      hint = 'Choose another name.';
  end if;
  perform firemoot_private.store_endpoint(e);
  if suspended then
    perform firemoot_private.suspend(e.id, 'it was suspended by update_endpoint');
  elsif not suspended then
    perform firemoot_private.resume(e.id);
  end if;
  if suspended is not null then
    perform firemoot_private.share('suspension', e.id::text, suspended::text);
  end if;
  select * into updated from firemoot_private.local_endpoints x where x.id = e.id;
  return updated;
end $$;
comment on function firemoot.update_endpoint is
  'Changes an endpoint. Null leaves a field alone, and reset names fields to put back to their default.';

create or replace function firemoot.rotate_secret(id uuid, secret text = null, overlap interval = '0') returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  e firemoot_private.endpoint := firemoot_private.existing_endpoint(id, to_change => true);
begin
  overlap := firemoot_private.plain_interval(overlap);
  if overlap not between '0' and '366 days' then
    perform firemoot_private.refuse(format('overlap cannot be %s', overlap), 'Use 0 to 1 year.');
  elsif overlap > '0' and e.format <> 'standard' then
    perform firemoot_private.refuse(
      format('overlap needs the standard format, and this endpoint''s is %s', e.format),
      'Only that format can carry two signatures. Rotate without overlap.');
  end if;

  -- A receiver may still have any secret whose overlap is running.
  e.older_secrets := (
    select jsonb_agg(older) from jsonb_array_elements(coalesce(e.older_secrets, '[]') || jsonb_build_object(
      'secret', e.previous_secret, 'until', e.previous_secret_until)) older
    where overlap > '0' and (older ->> 'until')::timestamptz > clock_timestamp());
  if jsonb_array_length(e.older_secrets) >= 5 then
    perform firemoot_private.refuse(
      'five old secrets are still signing', 'Wait for an overlap to end, or rotate without one, which ends them all.');
  end if;
  e.previous_secret := case when overlap > '0' then e.secret end;
  e.previous_secret_until := case when overlap > '0' then clock_timestamp() + overlap end;
  e.secret := coalesce(secret, firemoot_private.new_secret());
  perform firemoot_private.store_endpoint(firemoot_private.checked_endpoint(e));
  return e.secret;
end $$;
comment on function firemoot.rotate_secret is
  'Replaces an endpoint''s secret and returns the new one. For the overlap, a standard endpoint signs with both.';

create or replace function firemoot.delete_endpoint(id uuid) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  update firemoot_private.endpoint e
  set deleted_at = clock_timestamp(), name = null, url = '', description = null, headers = null,
      secret = '', previous_secret = null, older_secrets = null
  where e.id = delete_endpoint.id and deleted_at is null;
  if not found then
    return false;
  end if;
  -- Its deliveries are out of sight from here on. Pruning removes those that do not fit in this batch.
  perform firemoot_private.clear_endpoint(id, 10000);
  return true;
end $$;
comment on function firemoot.delete_endpoint is 'Removes an endpoint and its deliveries. False if there is none.';

create or replace function firemoot.test_endpoint(id uuid) returns uuid
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  e constant firemoot_private.endpoint := firemoot_private.existing_endpoint(id, to_change => false);
  event constant firemoot_private.event :=
    firemoot_private.new_event('webhook.test', e.project, format('{"endpoint_id":"%s"}', e.id)::json);
  delivery_id constant uuid := firemoot_private.queue_event(event, array[e], first_counter => 65535);
begin
  perform firemoot_private.probe_now(e.id, q.due_at) from firemoot_private.queue q where q.id = delivery_id;
  return delivery_id;
end $$;
comment on function firemoot.test_endpoint is
  'Queues one webhook.test delivery, whatever the endpoint''s filter, and returns the delivery''s id.';
