-- A repeatable file runs after the numbered ones, and again whenever it changes.
create or replace view customer_sales as
select customer_id, count(*) as orders, sum(total) as sales from orders group by customer_id;
