-- Under Citus this becomes a reference table, which carries the coordinator's endpoints, event types and settings to
-- every node. Elsewhere it stays empty.
create table firemoot_private.shared_row (
  kind text,
  key text,
  content text,  -- null once it has been removed, for a worker that was away then
  primary key (kind, key)
);
alter table firemoot_private.shared_row alter content set statistics 0;
