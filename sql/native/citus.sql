\ir ../citus/sharing.sql
\ir ../citus/views.sql
\ir ../citus/links.sql
\ir ../citus/calls.sql
\ir ../citus/health.sql
\ir ../citus/shards.sql
