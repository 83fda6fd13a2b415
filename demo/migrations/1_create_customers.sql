create table customers (
  id int primary key,
  first_order_at timestamptz not null
);

insert into customers
select customer_id, min(placed_at) from orders group by customer_id;
