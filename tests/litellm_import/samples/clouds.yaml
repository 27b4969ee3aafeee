credential_list:
  - credential_name: sweden
    credential_values:
      api_base: https://acme-se.openai.azure.com/
      api_key: os.environ/AZURE_SWEDEN_KEY
      api_version: 2024-10-21

model_list:
  - model_name: writer
    litellm_params:
      model: bedrock/converse/eu.anthropic.claude-sonnet-4-5-20250929-v1:0
      aws_region_name: os.environ/ACME_REGION
      aws_access_key_id: AKIAIOSFODNN7EXAMPLE
      aws_secret_access_key: os.environ/ACME_AWS_SECRET
      aws_role_name: arn:aws:iam::123456789012:role/writer
      aws_external_id: acme-42
      weight: 3
  - model_name: writer
    litellm_params:
      model: vertex_ai/claude-sonnet-4-5@20250929
      vertex_project: acme-ai
      vertex_location: europe-west1
      vertex_credentials: /etc/acme/vertex.json
      weight: 1
  - model_name: nova
    litellm_params: {model: us.amazon.nova-pro-v1:0, aws_region_name: us-east-1}
  - model_name: office
    litellm_params: {model: azure/office-se, litellm_credential_name: sweden, order: 1}
    model_info: {base_model: azure/gpt-4o}
  - model_name: office
    litellm_params:
      model: azure/office-fr
      api_base: https://acme-fr.openai.azure.com
      api_version: v1
      tenant_id: acme.onmicrosoft.com
      client_id: 11111111-2222-3333-4444-555555555555
      client_secret: os.environ/ENTRA_SECRET
      order: 2
    model_info: {base_model: gpt-4o}
  - model_name: search
    litellm_params:
      model: azure/anything
      api_base: https://acme-se.openai.azure.com/openai/deployments/vectors/embeddings?api-version=2024-06-01
      api_key: os.environ/AZURE_SWEDEN_KEY
    model_info: {mode: embedding}
