// redis-semaphore's Mutex on ioredis, which with pipelining=1 sends each tick's commands together.
import { Mutex } from "redis-semaphore";
import { ioredis, key, report, run, settings } from "../support/bench.mjs";

const client = await ioredis({ enableAutoPipelining: settings.pipelining === 1 });
await run(async () => {
  const mutex = new Mutex(client, key(), { acquireTimeout: 600_000 });
  await mutex.acquire();
  await mutex.release();
});
report();
