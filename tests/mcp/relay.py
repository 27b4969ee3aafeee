"""The client that the conformance suite starts. It hands its scenario to the test, and waits for that."""

import json
import os
import sys
from http.client import HTTPConnection

if __name__ == "__main__":
    scenario = {
        "url": sys.argv[-1],
        "name": os.environ["MCP_CONFORMANCE_SCENARIO"],
        "context": json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")),
    }
    (connection := HTTPConnection(sys.argv[1])).request("POST", "/", json.dumps(scenario))
    sys.exit(connection.getresponse().status != 200)
