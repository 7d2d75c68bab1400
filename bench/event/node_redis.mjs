// XADD through node-redis, and a consumer group on a second connection. The consumer takes a
// thousand entries at a time, and pipelines one INCRBY for each counter with one XACK.
import { key, nodeRedis, report, run } from "../support/bench.mjs";

const [producer, consumer] = await Promise.all([nodeRedis(), nodeRedis()]);
const [stream, group] = ["events", "workers"];
await producer.xGroupCreate(stream, group, "0", { MKSTREAM: true });

async function consume() {
  for (let ended = false; !ended; ) {
    const [{ messages }] = await consumer.xReadGroup(group, "worker", { key: stream, id: ">" }, {
      COUNT: 1000,
      BLOCK: 0,
    });
    const sums = new Map();
    for (const { message } of messages) {
      if (message.end) ended = true;
      else sums.set(message.name, (sums.get(message.name) ?? 0) + Number(message.delta));
    }
    await Promise.all([
      ...Array.from(sums, ([name, sum]) => consumer.incrBy(name, sum)),
      consumer.xAck(stream, group, messages.map(({ id }) => id)),
    ]);
  }
}

const consumed = consume();
await run(() => producer.xAdd(stream, "*", { name: key(), delta: "1" }));
await producer.xAdd(stream, "*", { end: "1" });
await consumed;
report();
