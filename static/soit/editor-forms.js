// Which fields a workflow and each type of node have: a name, a label, a control and a line of help.

import { element } from "./elements.js";
import { code, isObject, line, loose, number, pick, prose, schema, several, tick, value } from "./editor-fields.js";

const TEMPLATES = "Text may hold templates, such as {{ input.order }} or {{ nodes.ID.output }}.";

export const TYPES = {
  llm: "Asks a model",
  tool: "Calls a tool",
  retrieve: "Searches a knowledge base",
  agent: "Runs an agent",
  workflow: "Runs another workflow",
  condition: "Chooses a branch",
  transform: "Works out a value",
  foreach: "Runs nodes for each item of a list",
  approval: "Waits for approval",
  input: "Asks a person",
  wait: "Waits for a time",
};

export const workflowFields = (isNew, mayRestrict) => [
  ...(isNew ? [["name", "Name", line]] : []),
  ["description", "Description", prose, "For people, and for agents that call it."],
  ["input_schema", "Input", schema],
  ["output", "Output", value(), "Empty, it is that of the last node."],
  ["deadline_seconds", "Deadline in seconds", number, "Waiting counts too. Leave it empty for none."],
  ...(mayRestrict ? [["restricted", "Restricted", tick, "Only owners, admins, auditors and those with a grant reach it."]] : []),
];

const approvers = (choices) => (given, set) => {
  const named = isObject(given) ? { ...given } : {};
  const part = (name, control) => control(named[name], (chosen) => set({ ...Object.assign(named, { [name]: chosen }) }));
  const lists = ["roles", "groups", "members"].map((name) => part(name, several(choices[name] ?? [])));
  return element("div", { className: "stacked" }, lists, element("label", { className: "inline" }, "How many", part("count", number)));
};

export function nodeFields(node, choices) {
  const from = (name, blank) => pick(choices[name] ?? [], blank);
  const expected = (ref) => value(choices.fields?.[ref]);
  const own = {
    llm: [
      ["model", "Model", from("model")],
      ["instructions", "Instructions", prose],
      ["prompt", "Prompt", prose, TEMPLATES],
      ["output_schema", "Fields of the answer", schema, "With none, the output is the model's text."],
      ["temperature", "Temperature", number],
      ["reasoning_effort", "Reasoning effort", from("reasoning_effort", "The model's own")],
    ],
    tool: [
      ["tool", "Tool", from("tool")],
      ["arguments", "Arguments", expected(node.tool), TEMPLATES],
      ["idempotency_key", "Idempotency key", line, "For the far side. Empty, each call has its own."],
      ["max_attempts", "Attempts", number],
      ["timeout_seconds", "Timeout in seconds", number],
    ],
    retrieve: [
      ["knowledge", "Knowledge base", from("knowledge_base")],
      ["query", "Query", prose, TEMPLATES],
      ["top_k", "Passages", number, "5, unless you say otherwise."],
    ],
    agent: [["agent", "Agent", from("agent")], ["input", "Input", loose, TEMPLATES]],
    workflow: [["workflow", "Workflow", from("workflow")], ["input", "Input", expected(`workflow:${node.workflow}`), TEMPLATES]],
    condition: [["when", "Condition", code, "CEL, such as input.amount > 100."]],
    transform: [["value", "Value", value(), TEMPLATES]],
    foreach: [
      ["items", "Items", loose, "A list, such as {{ input.orders }}. Its nodes see item and index."],
      ["concurrency", "Items at once", number, "4, unless you say otherwise."],
      ["on_error", "When an item fails", pick(["continue"], "stop")],
      ["output", "Output of each item", value(), "Empty, it is that of its last node."],
    ],
    approval: [
      ["message", "Message", prose, TEMPLATES],
      ["approvers", "Approvers", approvers(choices), "With nobody ticked, owners and admins."],
      ["allow_self_approval", "Whoever started the run may approve", tick],
      ["expires_in_seconds", "Expires after seconds", number, "A day, unless you say otherwise."],
    ],
    input: [["message", "Message", prose, TEMPLATES], ["schema", "Fields to fill in", schema]],
    wait: [["seconds", "Seconds", loose], ["until", "Or until", line, "A time such as 2030-01-31T08:00:00Z, or a template."]],
  };
  return [...(Object.hasOwn(own, node.type) ? own[node.type] : []), ["description", "Description", line]];
}
