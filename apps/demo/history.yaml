# What the sample history was made with. No rule or budget here touches the tutorial's calls.
soit: 1
models:
  - name: sample-small
    provider: scripted
    model: scripted-demo
    max_output_tokens: 500
    price: {input: "10", output: "40"}
  - name: sample-large
    provider: scripted
    model: scripted-demo
    max_output_tokens: 500
    price: {input: "75", output: "300"}
service_accounts:
  - {name: sample-helpdesk, role: dev, cost_center: sample-support, description: Sample. It stands for a helpdesk.}
  - {name: sample-back-office, role: dev, cost_center: sample-finance, description: Sample. It stands for a billing system.}
  - {name: sample-outside-agent, role: dev, cost_center: sample-engineering, description: Sample. It stands for an agent that runs elsewhere.}
groups:
  - {name: sample-support, description: A sample team., service_accounts: [sample-helpdesk]}
  - {name: sample-finance, description: A sample team., service_accounts: [sample-back-office]}
  - {name: sample-engineering, description: A sample team., service_accounts: [sample-outside-agent]}
agents:
  - name: sample-triage
    description: A sample agent that looks up tickets, articles and the handbook. Its model is scripted.
    model: sample-small
    instructions: Find out what the customer needs, and answer briefly.
    tools: [tool:http:list_tickets, tool:http:get_ticket, tool:http:attach_link, mcp_tool:helpdesk:search_articles]
    knowledge: [handbook]
  - name: sample-billing
    description: A sample agent that notes billing decisions on tickets. Its model is scripted.
    model: sample-large
    instructions: Keep a note of every billing decision on its ticket.
    tools: [tool:http:get_ticket, tool:http:add_note]
client_tools:
  - {name: get_ticket, effect: read}
rules:
  - name: sample-goodwill
    description: Sample. A goodwill credit needs a person's approval.
    tools: [add_note]
    when: args.text.contains('goodwill')
    action: require_approval
    allow_self_approval: true
    expires_in_seconds: 7776000
budgets:
  - {name: sample-finance, amount: "2.5", period: month, group: sample-finance}
  - {name: sample-support, amount: "1", period: month, group: sample-support}
