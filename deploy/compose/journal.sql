-- The postgres image runs this through psql, as the superuser, when the journal's volume is new.
\set password `printenv JOURNAL_PASSWORD`
create role pgfan login password :'password';
grant create on database journal to pgfan;
