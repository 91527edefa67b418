// Usage: server.js PORT FOLDER. Each request syncs a line to a log, through libuv's pool.

import { open } from "node:fs/promises";
import { createServer } from "node:http";

const [port, folder] = process.argv.slice(2);
const journal = await open(`${folder}/log`, "a");

createServer(async (_, reply) => {
  await journal.write("order\n");
  await journal.datasync();
  reply.end("ok\n");
}).listen(Number(port), "127.0.0.1");
