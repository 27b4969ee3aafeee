# Switches the demo's support agent to Ollama on this machine. With `make run` going, in another terminal:
#
#   ollama pull qwen3:8b
#   .venv/bin/soit login
#   .venv/bin/soit apply -f docs/examples/ollama.yaml
soit: 1
egress:
  allow_private: ["127.0.0.1:11434"]
providers:
  - name: ollama
    kind: ollama
    base_url: http://127.0.0.1:11434/v1
models:
  - name: qwen3
    provider: ollama
    model: qwen3:8b # Any model that can call tools.
    price: {input: 0, output: 0}
    timeout_seconds: 300
agents:
  - name: support
    description: Works the sample helpdesk, with a local model.
    model: qwen3
    instructions: You help a support team. Use the helpdesk's tools, and answer briefly.
    tools: # The demo defines these.
      - tool:http:list_tickets
      - tool:http:get_ticket
      - tool:http:add_note
      - tool:http:attach_link
      - tool:http:get_account
