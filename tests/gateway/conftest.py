import pytest


@pytest.fixture
def authorise(key):
    def send(call=("refund", {"order": "7", "amount": 5000}), *, once=None, thread=None, wait=0, **more):
        headers = {
            name: value for name, value in {"Idempotency-Key": once, "X-Soit-Thread": thread}.items() if value
        }
        body = {"tool": call[0], "arguments": call[1], **more}
        return key.send("POST", f"/tool-calls/authorize?wait={wait}", body, headers=headers).json()

    return send
