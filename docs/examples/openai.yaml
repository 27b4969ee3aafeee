# Switches the demo's support agent to OpenAI. With `make run` going, in another terminal:
#
#   .venv/bin/soit login
#   .venv/bin/soit secrets set openai-key --host api.openai.com
#   .venv/bin/soit apply -f docs/examples/openai.yaml
soit: 1
egress:
  allow: [api.openai.com]
providers:
  - name: openai
    kind: openai
    credential: {secret_id: openai-key}
models:
  - name: gpt
    provider: openai
    model: gpt-6.1-terra # It takes the list price. Set `price` if yours differs.
agents:
  - name: support
    description: Works the sample helpdesk, with a model from OpenAI.
    model: gpt
    instructions: You help a support team. Use the helpdesk's tools, and answer briefly.
    tools: # The demo defines these.
      - tool:http:list_tickets
      - tool:http:get_ticket
      - tool:http:add_note
      - tool:http:attach_link
      - tool:http:get_account
