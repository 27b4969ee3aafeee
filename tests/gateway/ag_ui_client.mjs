// Drives AG-UI's own client, which refuses events that are malformed or out of order.
// Each line in is one run's options. Each line out is what the client then holds.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [packages, url, token] = process.argv.slice(2);
const { HttpAgent } = createRequire(`${packages}/`)("@ag-ui/client");
const agent = new HttpAgent({ url, headers: { Authorization: `Bearer ${token}` } });

for await (const line of createInterface({ input: process.stdin })) {
  const { messages = [], hangsUpAfter, ...options } = JSON.parse(line);
  const events = [];
  let error = null;
  agent.addMessages(messages);
  const watcher = {
    onEvent: ({ event }) => void events.push(event),
    onMessagesChanged: ({ messages }) => void (hangsUpAfter && messages.at(-1).content === hangsUpAfter && agent.abortRun()),
  };
  await agent.runAgent(options, watcher).catch((caught) => (error = String(caught)));
  console.log(JSON.stringify({ events, error, messages: agent.messages }));
}
