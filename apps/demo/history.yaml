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
workflows:
  - name: sample-digest
    description: A sample workflow that reads each ticket, and has an agent advise on those of high priority.
    nodes:
      - {id: list, type: tool, tool: list_tickets}
      - id: each
        type: foreach
        items: nodes.list.output.tickets
        nodes:
          - {id: read, type: tool, tool: get_ticket, arguments: {ticket: "{{ item.id }}"}}
          - {id: urgent, type: condition, when: "nodes.read.output.priority == 'high'"}
          - {id: advise, type: agent, agent: sample-triage, input: "Is there an article on damaged parcels?"}
        edges:
          - {from: read, to: urgent}
          - {from: urgent, to: advise, when: true}
        output: {ticket: "{{ item.id }}", urgent: "{{ nodes.urgent.output }}"}
      - {id: digest, type: transform, value: {urgent: "{{ nodes.each.output.filter(one, one.urgent).map(one, one.ticket) }}"}}
    edges:
      - {from: list, to: each}
      - {from: each, to: digest}
schedules:
  - name: sample-digest
    description: Sample. It is paused, so that nothing runs until you say so.
    cron: "0 8 * * 1-5"
    workflow: sample-digest
    input: {}
    enabled: false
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
