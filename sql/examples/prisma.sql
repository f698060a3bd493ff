-- A Prisma-style chat schema, and its mapping: quoted camelCase names, uuid keys, enums,
-- a read pointer by sequence number, and one project for each workspace.

create schema prisma;

create type prisma."ConversationKind" as enum ('DIRECT', 'GROUP');
create type prisma."ParticipantRole" as enum ('MEMBER', 'MODERATOR');

create table prisma."User" (
  "id" uuid primary key,
  "displayName" text not null,
  "avatarUrl" text,
  "passwordHash" text,
  "createdAt" timestamp(3) not null default current_timestamp
);

create table prisma."Conversation" (
  "id" uuid primary key,
  "workspaceId" text not null,
  "kind" prisma."ConversationKind" not null default 'GROUP',
  "ownerId" uuid references prisma."User",
  "metadata" jsonb,
  "isFrozen" boolean not null default false,
  "createdAt" timestamp(3) not null default current_timestamp,
  "deletedAt" timestamp(3)
);

create table prisma."Participant" (
  "conversationId" uuid references prisma."Conversation" on delete cascade,
  "userId" uuid references prisma."User",
  "role" prisma."ParticipantRole" not null default 'MEMBER',
  "lastReadSeq" integer,
  "joinedAt" timestamp(3) not null default current_timestamp,
  primary key ("conversationId", "userId")
);
create index on prisma."Participant" ("userId");

create table prisma."Message" (
  "id" uuid primary key,
  "seq" serial,
  "conversationId" uuid not null references prisma."Conversation" on delete cascade,
  "senderId" uuid references prisma."User",
  "content" text,
  "metadata" jsonb,
  "createdAt" timestamp(3) not null default current_timestamp,
  "deletedAt" timestamp(3)
);
create index on prisma."Message" ("conversationId", "seq");
create index on prisma."Message" ("conversationId", "createdAt");
create index on prisma."Message" ("createdAt");

create table prisma."Reaction" (
  "messageId" uuid references prisma."Message" on delete cascade,
  "userId" uuid references prisma."User",
  "emoji" text,
  "createdAt" timestamp(3) not null default current_timestamp,
  primary key ("messageId", "userId", "emoji")
);

create table prisma."Report" (
  "messageId" uuid references prisma."Message" on delete cascade,
  "reporterId" uuid references prisma."User",
  "reason" text,
  primary key ("messageId", "reporterId")
);

select firemoot.attach_chat('prisma', $${
  "users": {
    "table": "User",
    "fields": {"name": "\"displayName\"", "image": "\"avatarUrl\"", "created_at": "\"createdAt\""}
  },
  "channels": {
    "table": "Conversation",
    "fields": {"type": "lower(kind::text)", "project": "\"workspaceId\"", "created_by": "\"ownerId\"",
               "custom": "metadata", "frozen": "\"isFrozen\"",
               "created_at": "\"createdAt\"", "deleted_at": "\"deletedAt\""}
  },
  "members": {
    "table": "Participant",
    "fields": {"channel": "\"conversationId\"", "user_id": "\"userId\"", "role": "lower(role::text)",
               "last_read_seq": "\"lastReadSeq\"", "created_at": "\"joinedAt\""}
  },
  "messages": {
    "table": "Message",
    "fields": {"channel": "\"conversationId\"", "user_id": "\"senderId\"", "text": "content", "custom": "metadata",
               "created_at": "\"createdAt\"", "deleted_at": "\"deletedAt\""}
  },
  "reactions": {
    "table": "Reaction",
    "fields": {"message_id": "\"messageId\"", "user_id": "\"userId\"", "type": "emoji", "created_at": "\"createdAt\""}
  },
  "flags": {"table": "Report", "fields": {"message_id": "\"messageId\"", "flagged_by": "\"reporterId\""}}
}$$);
