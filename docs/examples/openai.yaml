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
  - name: gpt-5-mini
    provider: openai
    model: gpt-5-mini
    price: {input: "0.25", output: "2.00", cache_read: "0.025"} # USD a million tokens. Check your own rates.
    max_output_tokens: 4096
agents:
  - name: support
    description: Works the sample helpdesk, with a model from OpenAI.
    model: gpt-5-mini
    instructions: You help a support team. Use the helpdesk's tools, and answer briefly.
    tools: # The demo defines these.
      - tool:http:list_tickets
      - tool:http:get_ticket
      - tool:http:add_note
      - tool:http:attach_link
      - tool:http:get_account
