// PUBLISH through one node-redis client, and SUBSCRIBE through another.
import { nodeRedis, report, run, settings } from "../support/bench.mjs";

const [publisher, subscriber] = [await nodeRedis(), await nodeRedis()];
const payload = "x".repeat(settings.bytes);
let checksum = 0;

// A message is in flight until it is delivered, and they are delivered in order.
const waiting = new Array(settings.callers);
let [sent, received] = [0, 0];
await subscriber.subscribe("channel", (message) => {
  checksum += message.length;
  waiting[received++ % waiting.length]();
});
await run(
  () =>
    new Promise((delivered) => {
      waiting[sent++ % waiting.length] = delivered;
      publisher.publish("channel", payload);
    }),
);
report({ checksum });
