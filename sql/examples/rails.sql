-- A Rails-style chat schema, and its mapping: bigint keys, timestamps without a zone,
-- a read pointer by time, private notes, memberships that end by a flag, and attachments in a child table.

create schema app;

create table app.accounts (
  id bigserial primary key,
  display_name varchar not null,
  plan varchar not null default 'free',
  password_hash varchar,
  created_at timestamp(6) not null,
  discarded_at timestamp(6)
);

create table app.rooms (
  id bigserial primary key,
  topic varchar,
  locked boolean not null default false,
  creator_id bigint references app.accounts,
  posts_count integer not null default 0,
  created_at timestamp(6) not null,
  discarded_at timestamp(6)
);

create table app.memberships (
  id bigserial primary key,
  room_id bigint not null references app.rooms on delete cascade,
  account_id bigint not null references app.accounts,
  admin boolean not null default false,
  last_read_at timestamp(6),
  created_at timestamp(6) not null,
  left_at timestamp(6),
  unique (room_id, account_id)
);
create index on app.memberships (account_id);

create table app.posts (
  id bigserial primary key,
  room_id bigint not null references app.rooms on delete cascade,
  author_id bigint references app.accounts,
  parent_id bigint,
  body text,
  private boolean not null default false,
  created_at timestamp(6) not null,
  discarded_at timestamp(6)
);
create index on app.posts (room_id, created_at);
create index on app.posts (created_at);
create index on app.posts (parent_id);

create table app.attachments (
  id bigserial primary key,
  post_id bigint not null references app.posts on delete cascade,
  url varchar not null
);
create index on app.attachments (post_id);

create table app.likes (
  id bigserial primary key,
  post_id bigint not null references app.posts on delete cascade,
  account_id bigint not null references app.accounts,
  emoji varchar not null,
  created_at timestamp(6) not null
);
create index on app.likes (post_id);

create table app.reports (
  id bigserial primary key,
  post_id bigint not null references app.posts on delete cascade,
  reporter_id bigint not null references app.accounts,
  reason text
);
create index on app.reports (post_id);

select firemoot.attach_chat('app', $${
  "users": {
    "table": "accounts",
    "fields": {"name": "display_name", "custom": "json_build_object('plan', plan)", "deleted_at": "discarded_at"}
  },
  "channels": {
    "table": "rooms",
    "fields": {"type": "'team'", "created_by": "creator_id", "frozen": "locked",
               "custom": "json_build_object('topic', topic)", "deleted_at": "discarded_at"}
  },
  "members": {
    "table": "memberships",
    "fields": {"channel": "room_id", "user_id": "account_id",
               "role": "case when admin then 'moderator' else 'member' end"},
    "where": "left_at is null"
  },
  "messages": {
    "table": "posts",
    "fields": {"channel": "room_id", "user_id": "author_id", "text": "body", "parent_message_id": "parent_id",
               "deleted_at": "discarded_at",
               "attachments": "(select json_agg(json_build_object('type', 'file', 'asset_url', a.url) order by a.id) from attachments a where a.post_id = posts.id)"},
    "where": "not private"
  },
  "reactions": {"table": "likes", "fields": {"message_id": "post_id", "user_id": "account_id", "type": "emoji"}},
  "flags": {"table": "reports", "fields": {"message_id": "post_id", "flagged_by": "reporter_id"}}
}$$);
