-- Citus's own views measure every shard with the reader's rights, so this schema is open to all. Its table is not.
create schema firemoot_citus;
comment on schema firemoot_citus is 'What Firemoot shares among the nodes of a Citus cluster.';

-- Under Citus this becomes a reference table, which carries the coordinator's endpoints, event types and settings to
-- every node. Elsewhere it stays empty.
create table firemoot_citus.shared_row (
  kind text,
  key text,
  content text,  -- null once it has been removed, for a worker that was away then
  primary key (kind, key)
);
alter table firemoot_citus.shared_row alter content set statistics 0;
