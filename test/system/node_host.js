// A Node server in small: one database, and a connection for each request. Prints what each request gave, as JSON.
const { DuckDBInstance, structValue } = require("@duckdb/node-api");
const { setTimeout: sleep } = require("node:timers/promises");

async function main({ extensions, setup, requests }) {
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
  const answers = [await request(setup)];
  for (const [sql, ...rows] of requests) {
    await sleep(700); // Long enough for lakefront to see that no connection is left.
    answers.push(await request(sql, rows));
  }
  console.log(JSON.stringify(answers));
}

main(JSON.parse(process.argv[2]));
