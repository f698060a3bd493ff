-- What compose.yaml runs in its new database.
create extension firemoot;
create role firemoot login password 'firemoot';
grant firemoot_dispatcher to firemoot;
grant firemoot_admin to firemoot;

-- The receiver may start a moment after the dispatcher, so the first retries are quick.
select id from firemoot.create_endpoint(
  'http://127.0.0.1:9000/', 'whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=', name => 'receiver',
  retry_schedule => '{1 s, 2 s, 5 s, 10 s, 1 min}');

create table orders (id bigint primary key, status text);
select firemoot.watch('orders');
insert into orders values (1, 'paid');
