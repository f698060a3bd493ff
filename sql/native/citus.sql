\ir ../citus/sharing.sql
\ir ../citus/links.sql
\ir ../citus/health.sql
\ir ../citus/shards.sql
