// A fixed window through rate-limiter-flexible on node-redis.
import { RateLimiterRedis } from "rate-limiter-flexible";

import { key, nodeRedis, report, run, settings } from "../support/bench.mjs";

const limiter = new RateLimiterRedis({
  storeClient: await nodeRedis(),
  useRedisPackage: true,
  keyPrefix: "",
  points: settings.limit,
  duration: settings.period_ms / 1000,
});
let checksum = 0;
await run(async () => {
  const { consumedPoints } = await limiter.consume(key());
  checksum += consumedPoints;
});
report({ checksum });
