# Each of these would be refused if it were copied into a manifest as it stands.
model_list:
  - {model_name: Fast one, litellm_params: {model: mistral/mistral-small-latest, timeout: 6000, num_retries: 40}}
  - {model_name: Fast-one, litellm_params: {model: xai/grok-4, input_cost_per_token: 0.000001}}
  - {model_name: twice, litellm_params: {model: gpt-4o, weight: 0.25}}
  - {model_name: twice, litellm_params: {model: openai/gpt-4o, weight: 0.25}}
  - {model_name: twice, litellm_params: {model: gemini/gemini-2.5-pro, weight: 0.5}}
  - {model_name: twice, litellm_params: {model: text-embedding-3-large}}
  - {model_name: busy, litellm_params: {model: gpt-4o, tpm: 30000000, rpm: lots}}
  - {model_name: busy, litellm_params: {model: deepseek/deepseek-chat, tpm: 7}}
  - {model_name: vectors, litellm_params: {model: text-embedding-3-small}}
  - {model_name: vectors, litellm_params: {model: mistral/mistral-embed}}
  - {model_name: art, litellm_params: {model: dall-e-3, output_cost_per_image: 0.04}}
  - {model_name: art, litellm_params: {model: gpt-image-1}}
  - {model_name: sorter, litellm_params: {model: bedrock/amazon.rerank-v1:0, aws_region_name: us-west-2}}
  - {model_name: "*", litellm_params: {model: "*"}}
  - {model_name: "*", litellm_params: {model: openrouter/*}, model_info: {base_model: gpt-4o}}
  - {model_name: "a/*/*", litellm_params: {model: gpt-4o}}
  - {model_name: mdl_01ARZ3NDEKTSV4RRFFQ69G5FAV, litellm_params: {model: gpt-4o}}
  - {model_name: own, litellm_params: {model: sagemaker/own}}
  - model_name: fronted
    litellm_params:
      model: together_ai/acme/large
      extra_headers: {Host: example.com, Authorization: Bearer os.environ/FRONT, "Two words": x}
  - just text

router_settings:
  model_group_alias: {twice: busy, two words: busy, anything: "*"}
  fallbacks: [{art: [twice]}, {busy: [busy, "*"]}]

litellm_settings: {max_budget: 10, budget_duration: 10d}
