-- A publication that holds Firemoot's tables sends out endpoints' secrets, and halts any subscriber that lacks them.

create or replace view firemoot_private.unconfirmed_publication as
select distinct pubname::text as name
from pg_publication_tables
where (schemaname = 'firemoot_private' or (schemaname, tablename) = ('firemoot_citus', 'shared_row'))
  -- A name may hold a comma itself, so the list is searched and not split.
  and strpos(regexp_replace(',' || firemoot_private.setting_value('allowed_publications') || ',', '[ "]*,[ "]*', ',', 'g'),
             regexp_replace(',' || pubname || ',', '[ "]*,[ "]*', ',', 'g')) = 0;

-- Firemoot's own settings do not exist before it does, so this script is told through one of the session's.
do $$
declare
  confirmed constant text := nullif(current_setting('firemoot.allowed_publications', true), '');
  name text;
begin
  if confirmed is not null then
    perform firemoot.configure(
      'allowed_publications', concat_ws(',', nullif(firemoot_private.setting_value('allowed_publications'), ''), confirmed));
  end if;
  select string_agg(p.name, ',' order by p.name) into name from firemoot_private.unconfirmed_publication p;
  if name is not null then
    raise object_not_in_prerequisite_state using
      message = format('publication %s would publish firemoot''s tables', firemoot_private.shown(name)),
      detail = 'Its subscribers would get every endpoint''s secret, and one that lacks the tables would halt.',
      hint = format(
        'Either change the publication to list your own tables or schemas, or give each subscriber this version of '
        'Firemoot first, and confirm in this session with SET firemoot.allowed_publications = %L.',
        concat_ws(',', confirmed, name));
  end if;
end $$;
