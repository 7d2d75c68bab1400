// INCR through node-redis, which pipelines the commands of each tick.
import { key, nodeRedis, report, run } from "../support/bench.mjs";

const client = await nodeRedis();
let checksum = 0;
await run(async () => {
  const value = await client.incr(key());
  checksum += value;
});
report({ checksum });
