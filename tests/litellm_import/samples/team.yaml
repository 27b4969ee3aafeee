x-gpu: &gpu
  api_key: none
  input_cost_per_token: 0.0000002
  output_cost_per_token: 6e-07
  max_parallel_requests: 8

model_list:
  - model_name: team/fast
    litellm_params:
      <<: *gpu
      model: hosted_vllm/acme/small-8b
      api_base: http://gpu-1.internal:8000/v1
      rpm: 600
      tpm: 100_000
  - model_name: team/fast
    litellm_params:
      <<: *gpu
      model: openai/acme/small-8b
      api_base: http://0.0.0.0:8001/v1/chat/completions
    rpm: 200
    tpm: 50_000
  - model_name: gpt-4o
    litellm_params: {model: gpt-4o, organization: org-acme, timeout: 20, temperature: 0.2}
    model_info: {max_input_tokens: 64000, max_output_tokens: 4000}
  - model_name: llama
    litellm_params:
      model: groq/llama-3.3-70b-versatile
      api_key: os.environ/GROQ_API_KEY
      extra_headers: {X-Title: Acme desk, X-Stage: prod, Helicone-Auth: os.environ/HELICONE}
  - model_name: laptop
    litellm_params: {model: ollama_chat/qwen3:8b, api_base: "http://localhost:11434"}
  - model_name: anthropic/*
    litellm_params: {model: anthropic/*}
  - model_name: vectors
    litellm_params: {model: text-embedding-3-small}
  - model_name: dictation
    litellm_params: {model: whisper-1}

router_settings:
  routing_strategy: least-busy
  num_retries: 1
  model_group_alias:
    default: team/fast
    GPT-4o: {model: gpt-4o, hidden: true}
  fallbacks:
    - team/fast: [llama, anthropic/claude-haiku-4-5, vectors, retired]

litellm_settings:
  request_timeout: 90
  num_retries: 5
  default_fallbacks: [gpt-4o]
  max_budget: 250.5
  budget_duration: 30d
  success_callback: [langfuse]

general_settings:
  master_key: os.environ/LITELLM_MASTER_KEY
  max_parallel_requests: 4
