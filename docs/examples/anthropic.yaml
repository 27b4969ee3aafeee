# Switches the demo's support agent to Anthropic. With `make run` going, in another terminal:
#
#   .venv/bin/soit login
#   .venv/bin/soit secrets set anthropic-key --host api.anthropic.com
#   .venv/bin/soit apply -f docs/examples/anthropic.yaml
soit: 1
egress:
  allow: [api.anthropic.com]
providers:
  - name: anthropic
    kind: anthropic
    credential: {secret_id: anthropic-key}
models:
  - name: claude
    provider: anthropic
    model: claude-sonnet-5-5 # It takes the list price. Set `price` if yours differs.
agents:
  - name: support
    description: Works the sample helpdesk, with a model from Anthropic.
    model: claude
    instructions: You help a support team. Use the helpdesk's tools, and answer briefly.
    tools: # The demo defines these.
      - tool:http:list_tickets
      - tool:http:get_ticket
      - tool:http:add_note
      - tool:http:attach_link
      - tool:http:get_account
