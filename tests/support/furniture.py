"""What most tests put into a workspace, through the API alone."""

SHOP_TOKEN = "shop-7f3a/9c+token=="
MODEL_KEY = "sk-model-5d1e8b2f4a"
ORDER = {
    "type": "object",
    "properties": {"order": {"type": "string"}, "amount": {"type": "number"}},
    "required": ["order"],
}


def furnish(api, shop, model):
    """Gives a workspace the agent `support`, with the model `fast` and the tools `lookup` and `refund`."""
    api.post("/secrets", {"name": "shop-token", "value": SHOP_TOKEN, "hosts": [shop.host]})
    api.post("/secrets", {"name": "model-key", "value": MODEL_KEY, "hosts": [model.host]})
    tool = {"input_schema": ORDER, "auth": {"type": "bearer", "secret_id": "shop-token"}}
    provider = {
        "kind": "openai_compatible",
        "base_url": f"{model.url}/v1",
        "credential": {"secret_id": "model-key"},
    }
    api.apply(
        egress={"allow_private": [shop.host, model.host]},
        providers=[{"name": "local", **provider}],
        models=[
            {"name": "fast", "provider": "local", "model": "fast-1", "price": {"input": 1, "output": 10}}
        ],
        tools=[
            {
                "name": "lookup",
                "effect": "read",
                "http": {"method": "GET", "url": f"{shop.url}/orders/{{order}}"},
                **tool,
            },
            {
                "name": "refund",
                "http": {"url": f"{shop.url}/orders/{{order}}/refunds"},
                "price": {"call": "0.002"},
                **tool,
            },
        ],
        agents=[
            {
                "name": "support",
                "model": "fast",
                "instructions": "Be brief.",
                "tools": ["tool:http:lookup", "tool:http:refund"],
            }
        ],
    )
