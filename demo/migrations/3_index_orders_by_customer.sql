-- This statement cannot run in a transaction, so pgfan runs the file outside one.
create index concurrently orders_customer_id on orders (customer_id);
