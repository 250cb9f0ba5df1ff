-- What happens while Debezium follows the log.
CREATE TEMPORARY TABLE copied AS SELECT * FROM kinds;
UPDATE copied SET id = id + 10;
INSERT INTO kinds SELECT * FROM copied;
UPDATE kinds SET small = 5 WHERE id = 11;
DELETE FROM kinds WHERE id = 2;

INSERT INTO edges SELECT id + 10, day, stamp, stamp_ms, instant, clock, twice FROM edges;
INSERT INTO odd SELECT id + 10, span, price, free, some_bits, status FROM odd;

UPDATE large SET version = 2;
UPDATE large SET version = 3, words = repeat('other ', 500);
UPDATE unmarked SET version = 2;
UPDATE moved SET id = 2;
UPDATE whole SET code = 'c' WHERE id = 1;
UPDATE whole SET id = 3 WHERE id = 1;
DELETE FROM whole WHERE id = 2;

INSERT INTO orders VALUES (3, 'placed', '2026-05-03', '2026-05-01 10:00:00.25+00', true, '{b,c}');
UPDATE orders SET status = 'packed' WHERE id = 1;
UPDATE orders SET id = 4 WHERE id = 3;
DELETE FROM orders WHERE id = 2;
SELECT pg_logical_emit_message(true, 'note', 'no row');
ALTER TABLE orders ADD weight smallint;
INSERT INTO orders (id, weight) VALUES (5, 12);

INSERT INTO emptied VALUES (3);
TRUNCATE emptied;
INSERT INTO emptied VALUES (2), (99);
