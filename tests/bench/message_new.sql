-- The baseline for chat: `message.new` for the default tables, built in PL/pgSQL and written to an outbox.

create function user_json(u chat.users) returns jsonb
language sql stable
return coalesce(u.custom, '{}') || jsonb_strip_nulls(jsonb_build_object(
  'id', u.id, 'name', u.name, 'image', u.image, 'role', u.role, 'created_at', u.created_at,
  'updated_at', coalesce(u.updated_at, u.created_at), 'last_active', u.last_active_at, 'banned', false));

create function message_new() returns trigger
language plpgsql as $$
begin
  insert into outbox (type, payload)
  select 'message.new', jsonb_build_object(
    'type', 'message.new', 'cid', c.cid, 'channel_id', c.id, 'channel_type', c.type, 'created_at', clock_timestamp(),
    'user', author.json, 'members', members.json,
    'message', coalesce(new.custom, '{}') || jsonb_build_object(
      'id', new.id, 'cid', c.cid, 'text', new.text, 'type', new.type, 'user', author.json,
      'attachments', coalesce(new.attachments, '[]'), 'reaction_counts', counts.json, 'reaction_scores', counts.json,
      'latest_reactions', latest.json, 'own_reactions', '[]'::jsonb, 'mentioned_users', '[]'::jsonb,
      'reply_count', (select count(*) from chat.messages where parent_message_id = new.id and deleted_at is null),
      'created_at', new.created_at, 'updated_at', coalesce(new.updated_at, new.created_at)))
  from chat.channels c,
  (select (select user_json(u) from chat.users u where id = new.user_id) as json offset 0) author,
  (select case when count(*) <= 100 then jsonb_agg(jsonb_build_object(
            'user_id', m.user_id, 'user', user_json(u), 'role', m.role,
            'channel_role', case m.role when 'moderator' then 'channel_moderator' else 'channel_member' end,
            'is_moderator', m.role = 'moderator', 'created_at', m.created_at, 'updated_at', m.created_at)
            order by m.created_at, m.user_id) end as json
   from (select * from chat.channel_members where cid = new.cid limit 101) m
   left join chat.users u on u.id = m.user_id) members,
  (select coalesce(jsonb_object_agg(type, count), '{}') as json
   from (select type, count(*) from chat.reactions where message_id = new.id group by type) r) counts,
  (select coalesce(jsonb_agg(jsonb_build_object(
            'message_id', r.message_id, 'user_id', r.user_id, 'user', user_json(u), 'type', r.type, 'score', 1,
            'created_at', r.created_at, 'updated_at', r.created_at) order by r.created_at desc), '[]') as json
   from (select * from chat.reactions where message_id = new.id order by created_at desc limit 10) r
   left join chat.users u on u.id = r.user_id) latest
  where c.cid = new.cid;
  return null;
end $$;

-- Without these, a plan made while messages is empty scans it for every reply count.
alter function message_new set plan_cache_mode = force_generic_plan set enable_seqscan = off set jit = off;

create constraint trigger message_new after insert on chat.messages deferrable initially deferred
for each row execute function message_new();
