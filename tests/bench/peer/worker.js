// The peer: graphile-worker sending signed webhooks with undici. Its settings come as JSON in the first argument.
import { createHmac } from "node:crypto";
import { Logger, run } from "graphile-worker";
import { Agent } from "undici";

/** @type {{ database: string, secret: string, concurrency: number, localQueue: number, batchDelay: number }} */
const { database, secret, concurrency, localQueue, batchDelay } = JSON.parse(process.argv[2]);
const agent = new Agent();

/** @type {import("graphile-worker").Task} */
async function webhook(payload, { job }) {
  const { origin, path, event } = /** @type {{ origin: string, path: string, event: unknown }} */ (payload);
  const body = JSON.stringify(event);
  const signature = createHmac("sha256", secret).update(body).digest("hex");
  const headers = { "content-type": "application/json", "x-signature": signature, "x-webhook-id": job.id };
  const answer = await agent.request({ origin, path, method: "POST", headers, body });
  await answer.body.dump();
  if (answer.statusCode >= 300) throw new Error(`HTTP ${answer.statusCode}`);
}

await run({
  connectionString: database,
  concurrency,
  logger: new Logger(() => () => {}),
  taskList: { webhook },
  preset: {
    worker: { localQueue: { size: localQueue }, completeJobBatchDelay: batchDelay, failJobBatchDelay: batchDelay },
  },
});
console.log("working");
