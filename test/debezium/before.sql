-- The source as Debezium's snapshot finds it.
CREATE EXTENSION hstore;
CREATE TYPE mood AS ENUM ('sad', 'glad');

CREATE TABLE kinds (
    id integer PRIMARY KEY, flag boolean, small smallint, big bigint, single real, twice double precision,
    price numeric(9,2), wide numeric(38,10), huge numeric(60,5), free numeric, hundreds numeric(5,-2), cash money,
    words text, padded char(4), bytes bytea, one_bit bit(1), bits bit(11), some_bits varbit(20),
    day date, clock time, clock_ms time(3), clock_tz timetz, stamp timestamp, stamp_ms timestamp(3), instant timestamptz,
    span interval, token uuid, doc jsonb, raw_doc json, feeling mood, address inet, reach int4range, spot point, pairs hstore,
    numbers integer[], texts text[], prices numeric(9,2)[], frees numeric[], days date[], stamps timestamp[],
    instants timestamptz[], tokens uuid[], docs jsonb[], blobs bytea[], feelings mood[]
);
INSERT INTO kinds VALUES (
    1, true, -32768, 9223372036854775807, 0.1, 1e-300,
    1234567.89, -9999999999999999999999999999.9999999999, 1234567890123456789012345678901234567890123456789012345.12345,
    3.14159265358979323846264338327950288419716939937510, 1234500, 12.34,
    E'Zoë "said"\n\\ 🦆', 'ab', '\x00ff5c27e282ac', '1', '10000000011', '101',
    '2024-02-29', '23:59:59.999999', '01:02:03.456', '12:00:00.5+02', '2024-02-29 12:34:56.789012', '2024-02-29 12:34:56.789',
    '2024-02-29 12:34:56.789012+02', '3 days 04:05:06.789', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11',
    '{"a": [1, "two", null], "n": 12345678901234567890.5}', '"just text"', 'glad', '10.0.0.0/8', '[1,5)', '(1.5,-2)', 'a=>1, b=>NULL',
    '{1,NULL,-3}', '{"a,b",NULL,""}', '{1.50,-0.01}', '{1.5,100}', '{2024-02-29,1969-12-31}', '{"2024-02-29 12:34:56.789012"}',
    '{"2024-02-29 12:34:56+02"}', '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}', ARRAY['{"a": 1}'::jsonb], ARRAY['\x00ff'::bytea], '{sad,glad}'
);
INSERT INTO kinds (id) VALUES (2);
INSERT INTO kinds (id, price, free, words, bytes, bits, day, clock, stamp, stamp_ms, instant, span, doc, pairs, numbers, texts)
VALUES (3, -0.05, 0, '', '', '00000000000', '1969-12-31', '00:00', '1969-12-31 23:59:59.999999', '1900-01-01 00:00:00.001',
        '1900-01-01 00:00+00', '0', '[]', '', '{}', '{}');

CREATE TABLE edges (id integer PRIMARY KEY, day date, stamp timestamp, stamp_ms timestamp(3), instant timestamptz, clock time, twice double precision);
INSERT INTO edges VALUES
    (1, 'infinity', 'infinity', 'infinity', 'infinity', '24:00', 'Infinity'),
    (2, '-infinity', '-infinity', '-infinity', '-infinity', NULL, '-Infinity'),
    (3, '0044-03-15 BC', '0044-03-15 12:00 BC', '0044-03-15 12:00 BC', '0044-03-15 12:00+00 BC', NULL, 'NaN'),
    (4, '12345-06-07', '12345-06-07 08:09:10', '12345-06-07 08:09:10', '12345-06-07 08:09:10+00', NULL, 0),
    (5, '1500-01-01', '1500-01-01', '1500-01-01', '1500-01-01 00:00+00', NULL, 1e308);

-- Values that Debezium or the lake cannot carry.
CREATE TABLE odd (id integer PRIMARY KEY, span interval, price numeric(9,2), free numeric, some_bits varbit(20), status text DEFAULT 'new');
INSERT INTO odd VALUES (1, '1 year 2 months 3 days', 'NaN', 'NaN', '0010', NULL), (2, '-1 day -00:00:01.000001', 1, 'Infinity', '', 'old');

-- Every value here is stored out of line, so an update that leaves it alone does not log it.
CREATE TABLE large (
    id integer PRIMARY KEY, version integer, words text, bytes bytea, doc jsonb, pairs hstore, numbers integer[], bigs bigint[],
    texts text[], tokens uuid[], docs jsonb[], blobs bytea[], days date[], stamps timestamp[], instants timestamptz[],
    prices numeric(9,2)[], frees numeric[], floats double precision[]
);
CREATE TABLE unmarked (id integer PRIMARY KEY, version integer, flags boolean[], free numeric, some_bits varbit);
CREATE TABLE moved (id integer PRIMARY KEY, words text);
CREATE TABLE whole (id integer PRIMARY KEY, code text, words text);
ALTER TABLE whole REPLICA IDENTITY FULL;
DO $$ DECLARE c record; BEGIN
    FOR c IN SELECT attrelid::regclass AS t, attname FROM pg_attribute
             WHERE attrelid::regclass::text IN ('large', 'unmarked', 'moved', 'whole') AND attlen = -1
    LOOP EXECUTE format('ALTER TABLE %s ALTER %I SET STORAGE EXTERNAL', c.t, c.attname); END LOOP;
END $$;
INSERT INTO large VALUES (
    1, 1, repeat('long ', 500), repeat('b', 2500)::bytea, jsonb_build_object('a', repeat('j', 2500)), hstore('a', repeat('h', 2500)),
    array_fill(7, '{600}'), array_fill(8, '{300}'), ARRAY[repeat('t', 2500)],
    array_fill('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid, '{150}'), ARRAY[to_jsonb(repeat('j', 2500))], ARRAY[repeat('b', 2500)::bytea],
    array_fill('2024-02-29'::date, '{600}'), array_fill('2024-02-29 12:00'::timestamp, '{300}'),
    array_fill('2024-02-29 12:00+00'::timestamptz, '{300}'), array_fill(1.5, '{300}'), array_fill(2.5, '{300}'), array_fill(0.5, '{300}')
);
INSERT INTO unmarked VALUES (1, 1, array_fill(true, '{2500}'), repeat('9', 5000)::numeric, repeat('1', 20000)::varbit);
INSERT INTO moved VALUES (1, repeat('long ', 500));
INSERT INTO whole VALUES (1, 'a', repeat('long ', 500)), (2, 'b', 'short');

-- These types need no schema.
CREATE TABLE orders (id bigint PRIMARY KEY, status text, due date, placed timestamptz, paid boolean, tags text[]);
INSERT INTO orders VALUES (1, 'placed', '2026-05-01', '2026-04-30 10:00+00', false, '{a}'), (2, 'placed', NULL, NULL, NULL, NULL);
CREATE TABLE emptied (id integer PRIMARY KEY);
INSERT INTO emptied VALUES (1), (2);
