-- The postgres image runs this through psql, as the superuser, when a shard's volume is new.
\set password `printenv APP_PASSWORD`
create role app login password :'password';
grant create on schema public to app;
set role app;

create table orders (
  id bigint generated always as identity primary key,
  status text not null,
  total numeric(10, 2) not null
);

insert into orders (status, total)
select (array['placed', 'shipped', 'delivered'])[1 + n % 3], 5 + random() * 195
from generate_series(1, 1000) n;

create procedure audit_orders() language plpgsql as $$
declare
  tally record;
begin
  for tally in select status, count(*) from orders group by status order by status loop
    raise notice '% orders are %', tally.count, tally.status;
  end loop;
end
$$;
