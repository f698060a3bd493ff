-- A small memory and document store whose writes send FishMem's webhooks, each to its own project.
-- Register a project's receiver with:
--   select * from firemoot.create_endpoint('https://example.com/hook', format => 'fishmem', project => 'acme');

create schema fishmem;

create table fishmem.memories (
  id uuid primary key default gen_random_uuid(),
  project_id text not null,
  user_id text,
  memory text not null,
  embedding real[],
  idempotency_key text,
  unique (project_id, idempotency_key)
);

create table fishmem.documents (
  id uuid primary key default gen_random_uuid(),
  project_id text not null,
  user_id text,
  source_key text not null,
  source_asset_id uuid not null default gen_random_uuid(),
  artifact_id uuid,
  operation_id uuid not null default gen_random_uuid(),
  content_hash text,
  chunks int,
  ingests int not null default 0,
  status text not null default 'queued' check (status in ('queued', 'ready')),
  unique (project_id, source_key)
);

select firemoot.define_event('memory_add', 'A memory was added.'),
       firemoot.define_event('memory_update', 'A memory''s text changed.'),
       firemoot.define_event('memory_delete', 'A memory was deleted.'),
       firemoot.define_event('document_ingest', 'A document was split into chunks, for the first time or again.'),
       firemoot.define_event('document_delete', 'A document was deleted.'),
       firemoot.define_event('document_extract_queued', 'A document is waiting to be extracted.', opt_in => true);

select firemoot.watch('fishmem.memories', 'memory_add', '{insert}', event => 'memory_add', project => 'project_id',
  payload => $$json_build_object('memory_id', new.id, 'memory', new.memory, 'user_id', new.user_id)$$);

select firemoot.watch('fishmem.memories', 'memory_update', '{update}', event => 'memory_update', project => 'project_id',
  changed => '{memory}',
  payload => $$json_build_object('memory_id', new.id, 'memory', new.memory, 'previous_memory', old.memory,
                                 'user_id', new.user_id)$$);

select firemoot.watch('fishmem.memories', 'memory_delete', '{delete}', event => 'memory_delete', project => 'project_id',
  payload => $$json_build_object('memory_id', old.id, 'user_id', old.user_id)$$);

select firemoot.watch('fishmem.documents', 'document_extract_queued', '{insert,update}',
  event => 'document_extract_queued', project => 'project_id',
  condition => $$new.status = 'queued' and new.operation_id is distinct from old.operation_id$$,
  payload => $$json_build_object('document_id', new.id, 'source_asset_id', new.source_asset_id,
                                 'operation_id', new.operation_id, 'source_key', new.source_key, 'user_id', new.user_id)$$);

select firemoot.watch('fishmem.documents', 'document_ingest', '{update}', event => 'document_ingest', project => 'project_id',
  changed => '{ingests}',
  payload => $$json_build_object('document_id', new.id, 'source_asset_id', new.source_asset_id,
                                 'artifact_id', new.artifact_id, 'operation_id', new.operation_id,
                                 'source_key', new.source_key, 'content_hash', new.content_hash, 'chunks', new.chunks,
                                 'created', new.ingests = 1, 'user_id', new.user_id)$$);

select firemoot.watch('fishmem.documents', 'document_delete', '{delete}', event => 'document_delete', project => 'project_id',
  payload => $$json_build_object('document_id', old.id, 'source_key', old.source_key, 'user_id', old.user_id)$$);

-- A replay under the same key finds the first row and changes nothing in it, so there is no second event.
create function fishmem.add_memory(project_id text, user_id text, memory text, idempotency_key text = null) returns uuid
language sql
begin atomic
  insert into fishmem.memories (project_id, user_id, memory, idempotency_key) values ($1, $2, $3, $4)
  on conflict (project_id, idempotency_key) do update set idempotency_key = excluded.idempotency_key
  returning id;
end;

create function fishmem.upload_document(project_id text, user_id text, source_key text) returns uuid
language sql
begin atomic
  insert into fishmem.documents (project_id, user_id, source_key) values ($1, $2, $3)
  on conflict (project_id, source_key) do update set status = default, source_asset_id = default, operation_id = default
  returning id;
end;

create function fishmem.ingest_document(document_id uuid, content text) returns void
language sql
begin atomic
  update fishmem.documents
  set status = 'ready', ingests = ingests + 1, artifact_id = gen_random_uuid(),
      content_hash = encode(sha256(convert_to(content, 'UTF8')), 'hex'), chunks = ceil(length(content) / 1000.0)
  where id = document_id and status = 'queued';
end;
