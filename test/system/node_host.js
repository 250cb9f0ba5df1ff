// A Node server in small: one database, and a connection for each request. Prints what each request gave, as JSON.
const { DuckDBInstance, structValue } = require("@duckdb/node-api");
const { setTimeout: sleep } = require("node:timers/promises");

async function main({ extensions, requests, closes }) {
  const database = await DuckDBInstance.create(":memory:", {
    allow_unsigned_extensions: "true",
    autoinstall_known_extensions: "false",
    extension_directory: extensions,
  });
  const request = async (sql, rows = []) => {
    const connection = await database.connect();
    try {
      const result = await connection.runAndReadAll(sql, rows.map((row) => structValue(row)));
      return result.getRowsJson();
    } catch (error) {
      return error.message;
    } finally {
      connection.closeSync();
    }
  };
  const answers = [];
  for (const [sql, ...rows] of requests) {
    answers.push(await request(sql, rows));
    await sleep(500); // Long enough for lakefront to see that no connection is left.
  }
  console.log(JSON.stringify(answers));
  if (closes) {
    database.closeSync();
    process.stdin.resume(); // Lives on until the test has looked at the lake.
  }
}

main(JSON.parse(process.argv[2]));
