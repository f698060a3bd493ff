-- Postgres would log the text of a failed call, and these take secrets. Only a superuser can say otherwise.
alter function firemoot.create_endpoint set log_min_error_statement = panic;
alter function firemoot.update_endpoint set log_min_error_statement = panic;
alter function firemoot.rotate_secret set log_min_error_statement = panic;

-- pg_dump leaves out the rows of an extension's tables unless they are marked.
do $$
declare
  relation regclass;
begin
  for relation in select oid from pg_class where relnamespace = 'firemoot_private'::regnamespace and relkind = 'r'
                  and relname not in ('lifted', 'former_name', 'submission') loop
    -- A copy has other subscribers, and CREATE EXTENSION may have written this row already.
    perform pg_extension_config_dump(relation, case when relation = 'firemoot_private.setting'::regclass
      then 'where name <> ''allowed_publications''' else '' end);
  end loop;
end $$;

\ir ../operations/roles.sql
\ir ../operations/grants.sql
