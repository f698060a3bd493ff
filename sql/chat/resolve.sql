-- Turns the JSON that attach_chat is given into bound SQL, collecting every problem on the way.

-- Keys and times keep their own type, so that look-ups can use the application's indexes.
create or replace function firemoot_private.resolve_field(
  relation regclass, field text, kind text, expression text, scope firemoot_private.scope)
returns firemoot_private.resolved_field
language plpgsql as $$
declare
  bound record;
  type_name text;
  template text;
begin
  select * into bound from firemoot_private.bind(relation::text, expression, scope.search_path, scope.author);
  type_name := bound.base_type;
  template := case
    when kind in ('key', 'number') and type_name in ('smallint', 'integer', 'bigint') then '%s'
    when kind = 'key' and type_name = 'uuid' then '%s'
    when kind in ('key', 'text') and type_name in ('text', 'character varying') then '%s'
    -- A type such as citext has its own idea of which keys are equal.
    when kind = 'text' or (kind = 'key' and type_name in ('character', 'numeric', 'name'))
      then firemoot_private.as_text('%1$s', bound.base_type, relation)
    when kind = 'number' and type_name = 'numeric' then '(%s)::bigint'
    -- The extension renders any type as JSON, in bounded memory, but a view cannot have a column of type record.
    when kind = 'json' then case when type_name like 'record%' then 'to_json(%s)' else '%s' end
    when kind = 'time' and type_name like 'timestamp%' then '%s'
    when kind = 'time' and type_name = 'date' then '(%s)::timestamp'
    when kind = 'boolean' and type_name = 'boolean' then '%s' end;

  if bound.is_domain then
    template := format(template, '(%1$s)::' || type_name);
  end if;

  if bound.has_system_column then
    return (field, null::text, null::text, 'it reads a system column'::text);
  elsif field = 'version' and bound.has_subquery then
    return (field, null::text, null::text, 'a subquery gives the same before and after a write, so map a column of the row'::text);
  elsif template is null then
    return (field, null::text, null::text, format('it is of type %s, and must be %s', type_name,
      case kind when 'time' then 'a timestamp' when 'number' then 'an integer'
                when 'key' then 'an integer, a uuid or text, as lower(x::text) is' else 'a boolean' end));
  end if;
  -- As Postgres prints it, so that it can be compared with what is stored.
  return (field, (select sql from firemoot_private.bind(
                    relation::text, format(template, bound.sql), 'pg_catalog, pg_temp', scope.author)),
          case when kind <> 'key' then null when type_name = 'uuid' then 'uuid'
               when type_name in ('smallint', 'integer', 'bigint') then 'integer' else 'text' end,
          null::text);
exception when syntax_error_or_access_rule_violation or data_exception or feature_not_supported
               or invalid_schema_name then
  return (field, null::text, null::text, sqlerrm);
end $$;

-- A table's name as it stands in the schema, or as SQL would read it: quoted, or with another schema.
create or replace function firemoot_private.find_table(home regnamespace, table_name text) returns regclass
language plpgsql as $$
declare
  parts text[];
  found_table regclass := (select oid from pg_class where relnamespace = home and relname::text = table_name);
begin
  if found_table is not null then
    return found_table;
  end if;
  parts := parse_ident(table_name);
  return to_regclass(case cardinality(parts)
    when 1 then format('%s.%I', home, parts[1])
    when 2 then format('%I.%I', parts[1], parts[2]) end);
exception when invalid_parameter_value then
  return null;
end $$;

create or replace function firemoot_private.table_problem(home regnamespace, entity text, relation regclass) returns text
language sql stable
return (select case
  when relkind not in ('r', 'p', 'v', 'm') or relpersistence = 't' then 'is not a table or a view'
  when entity = 'messages' and relkind not in ('r', 'p') then 'is a view, and messages need a table'
  when entity = 'messages' and relnamespace <> home then format('is not in schema %s', home)
  when not pg_has_role(relowner, 'usage') then format('belongs to %s, and only its owner can wire it', relowner::regrole)
  when firemoot_private.is_citus_table(relation) then 'is a Citus table, and chat needs plain tables on the coordinator'
  when relforcerowsecurity and relrowsecurity then 'forces row security, which would hide rows from events' end
  from pg_class where oid = relation);

-- No relation and no problems means that the entity is absent.
create or replace function firemoot_private.resolve_entity(
  home regnamespace, known firemoot_private.chat_entity, spec jsonb, scope firemoot_private.scope)
returns firemoot_private.resolved_entity
language plpgsql as $$
declare
  entity constant text := known.entity;
  result firemoot_private.resolved_entity := (entity, null, '{}', null, '{}');
  table_name constant text := coalesce(spec ->> 'table', known.default_table);
  given constant jsonb := coalesce(nullif(spec -> 'fields', 'null'), '{}');
  wanted firemoot_private.chat_field;
  expression text;
  resolved firemoot_private.resolved_field;
begin
  if spec = 'null' then
    result.problems := array(select entity || ': cannot be null' where entity in ('channels', 'messages'));
    return result;
  elsif jsonb_typeof(spec) <> 'object' or jsonb_typeof(given) <> 'object' then
    result.problems := array[concat(entity, ': must look like {"table": "...", "fields": {...}, "where": "..."}',
                                    case when entity in ('users', 'members') then ', or be a list of one to eight such' end)];
    return result;
  end if;
  result.problems := array(
    select format('%s: there is no option %s, only table, fields and where', entity, firemoot_private.shown(key))
    from jsonb_object_keys(spec) key where key not in ('table', 'fields', 'where')
    union all
    select format('%s: there is no field %s, only %s', entity, firemoot_private.shown(key), array_to_string(names, ', '))
    from jsonb_object_keys(given) key,
         (select array_agg(field order by place) as names
          from firemoot_private.chat_field f where f.entity = known.base) f
    where key <> all (names));

  result.relation := firemoot_private.find_table(home, table_name);
  if result.relation is null then
    if not (known.optional and spec is null) then
      result.problems := result.problems || format('%s: schema %s has no table %s; name one with "table"%s',
        entity, home, firemoot_private.shown(table_name),
        case when entity not in ('channels', 'messages') then ', or map the entity to null' end);
    end if;
    return result;
  end if;
  result.problems := result.problems || array(
    select format('%s: %s %s', entity, result.relation, problem)
    from firemoot_private.table_problem(home, entity, result.relation) problem where problem is not null);

  for wanted in select * from firemoot_private.chat_field f where f.entity = known.base order by place loop
    expression := case when given ? wanted.field then given ->> wanted.field else (
      select quote_ident(attname)
      from unnest(case wanted.field when 'key' then '{key,cid,id}' when 'channel' then '{channel,cid}'
                  -- A column of this name usually counts every update.
                  when 'version' then '{}'
                  else array[wanted.field] end) with ordinality candidate (name, place)
      join pg_attribute on attrelid = result.relation and attname = candidate.name and attnum > 0
      -- The default column goes before one that happens to have the field's name.
      order by attname = 'cid' desc, attname = 'id' desc limit 1) end;

    if expression is not null then
      resolved := firemoot_private.resolve_field(result.relation, wanted.field, wanted.kind, expression, scope);
      result.fields := result.fields || resolved;
      if resolved.problem is not null then
        result.problems := result.problems
          || format('%s.%s = %s: %s', entity, wanted.field, firemoot_private.shown(expression), resolved.problem);
      end if;
    elsif wanted.required then
      result.problems := result.problems
        || format('%s.%s: is required; map it to a column of %s', entity, wanted.field, result.relation);
    end if;
  end loop;

  if spec ->> 'where' is not null then
    resolved := firemoot_private.resolve_field(result.relation, 'where', 'boolean', spec ->> 'where', scope);
    result.condition := resolved.sql;
    if resolved.problem is not null then
      result.problems := result.problems
        || format('%s.where = %s: %s', entity, firemoot_private.shown(spec ->> 'where'), resolved.problem);
    end if;
  end if;
  return result;
end $$;

-- Each entity's own problems, then those between entities.
create or replace function firemoot_private.mapping_problems(mapping jsonb, entities firemoot_private.resolved_entity[])
returns setof text
language sql stable
begin atomic
  with mapped as (
    select e.entity, e.entity || '.' || r.field as path, r.key_kind, f.refers_to,
           first_value(e.entity || '.' || r.field) over keys as key_path, first_value(r.key_kind) over keys as wanted_kind
    from unnest(entities) e, unnest(e.fields) r, firemoot_private.chat_field f
    where (f.entity, f.field) = (rtrim(e.entity, '0123456789'), r.field)
    window keys as (partition by f.refers_to order by f.place, e.entity)
  )
  select format('there is no entity %s, only users, channels, members, messages, reactions and flags',
                firemoot_private.shown(key))
  from jsonb_object_keys(mapping) key where key not in (select entity from firemoot_private.chat_entity)
  union all
  select unnest(problems) from unnest(entities)
  union all
  select format('%s is %s and %s is %s, so they cannot be matched; cast one', path, key_kind, key_path, wanted_kind)
  from mapped where key_kind <> wanted_kind
  union all
  select 'members.last_read_seq: needs messages.seq to compare with; map that, or map this to null'
  where exists (select from mapped where path like 'members%.last_read_seq')
    and exists (select from mapped where entity = 'messages')
    and not exists (select from mapped where path = 'messages.seq')
  union all
  select 'the tables need one owner: ' || string_agg(format('%s belongs to %s', e.relation, relowner::regrole), ', ')
  from unnest(entities) e join pg_class on oid = e.relation
  having count(distinct relowner) > 1;
end;

-- Gives each source in a list a key of its own. A list of a wrong length is left for `resolve_entity` to report.
create or replace function firemoot_private.numbered_sources(mapping jsonb) returns jsonb
language sql stable
return mapping || coalesce((
  select jsonb_object_agg(concat(key, nullif(number, 1)), source)
  from jsonb_each(mapping), jsonb_array_elements(case jsonb_typeof(value) when 'array' then value end) with ordinality sources (source, number)
  where value -> (select count(*)::int from firemoot_private.chat_entity where base = key) is null), '{}');

create or replace function firemoot_private.resolve_mapping(home regnamespace, mapping jsonb, scope firemoot_private.scope)
returns firemoot_private.resolved_entity[]
language plpgsql as $$
declare
  entities firemoot_private.resolved_entity[];
  problems text;
begin
  if jsonb_typeof(mapping) <> 'object' then
    perform firemoot_private.refuse(
      format('mapping cannot be %s', firemoot_private.shown(mapping::text)), 'Pass a JSON object with a key for each entity.');
  end if;
  mapping := firemoot_private.numbered_sources(mapping);
  entities := array(
    select firemoot_private.resolve_entity(home, known, mapping -> known.entity, scope) from firemoot_private.chat_entity known
    where known.entity = known.base or mapping ? known.entity);
  select string_agg(problem, E'\n  ') into problems from firemoot_private.mapping_problems(mapping, entities) problem;
  if problems is not null then
    raise using
      errcode = case when problems like '%only its owner can wire it%' then 'insufficient_privilege' else 'invalid_parameter_value' end,
      message = format(E'the chat mapping for schema %s cannot be used:\n  %s', home, problems),
      hint = 'A field is a SQL expression over its table''s row, or null for "not there".';
  end if;
  return entities;
end $$;
