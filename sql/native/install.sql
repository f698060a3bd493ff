\echo Use "CREATE EXTENSION firemoot" to load this file. \quit

\ir ../storage.sql
\ir ../chat/storage.sql
\ir ../migrations/tables.sql
\ir ../citus/table.sql
\ir ../definitions.sql
