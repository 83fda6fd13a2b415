// The jobs and schedules that give the demo's console a history. They only read, and log nothing to the demo's terminal.

const AUDIT = { targets: 'shards', sql: 'call audit_orders()', notices: { log: 'off' } };

const SALES = {
  targets: 'shards',
  sql: 'select city, count(*) as orders, sum(total) as sales from orders group by city order by sales desc',
};

/** It takes longer on the larger shards, and fails on the smallest. */
const FORECAST = `do $$
declare
  order_count bigint := (select count(*) from orders);
begin
  if order_count < 1000 then
    raise exception 'a forecast needs 1000 orders, and this shard has %', order_count;
  end if;
  perform pg_sleep(order_count / 2000.0);
  raise notice 'forecast made from % orders', order_count;
end $$`;

export const SAMPLE_JOBS = [
  { ...AUDIT, label: 'audit' },
  { ...SALES, label: 'sales-by-city' },
  { targets: 'shards', sql: FORECAST, notices: { log: 'off' }, label: 'forecast' },
];

export const SAMPLE_SCHEDULES = [
  { name: 'sales-by-city', cron: '* * * * *', request: SALES },
  { name: 'audit', cron: '0 3 * * *', request: AUDIT },
];
