"""Short ways to write workflows."""

import re

REFUND_ORDER = """
soit: 1
workflows:
  - name: refund-order
    input_schema: {type: object, required: [order, amount]}
    nodes:
      - {id: positive, type: condition, when: input.amount > 0}
      - id: pay
        type: tool
        tool: "tool:http:refund"
        arguments: {order: "{{ input.order }}", amount: "{{ input.amount }}"}
      - {id: done, type: transform, value: {paid: "{{ nodes.pay.status == 'succeeded' }}"}}
    edges:
      - {from: positive, to: pay, when: true}
      - {from: positive, to: done, when: false}
      - {from: pay, to: done}
    output: "{{ nodes.done.output }}"
"""

_WHEN = {"": {}, "true": {"when": True}, "false": {"when": False}, "error": {"when": "error"}}


def graph(nodes, edges=""):
    """`nodes` is by id. `edges` is such as `a>b a-false>c`."""
    found = (re.fullmatch(r"(\w+)-?(\w*)>(\w+)", edge).groups() for edge in edges.split())
    return {
        "nodes": [{"id": name, **node} for name, node in nodes.items()],
        "edges": [{"from": start, "to": end, **_WHEN[when]} for start, when, end in found],
    }


def refund(order="7", **fields):
    return {"type": "tool", "tool": "refund", "arguments": {"order": order}, **fields}


def lookup(order="7", **fields):
    return refund(order, tool="lookup", **fields)


def value(template=1):
    return {"type": "transform", "value": template}


def condition(when):
    return {"type": "condition", "when": when}


def llm(prompt="Hello", **fields):
    return {"type": "llm", "model": "fast", "prompt": prompt, **fields}


def approval(message="Go on?", **fields):
    return {"type": "approval", "message": message, "allow_self_approval": True, **fields}


def question(message="Which?", **fields):
    return {"type": "input", "message": message, **fields}


def wait(seconds):
    return {"type": "wait", "seconds": seconds}


def child(name, **given):
    return {"type": "workflow", "workflow": name, "input": given}


def foreach(items, nodes, edges="", **fields):
    return {"type": "foreach", "items": items, **graph(nodes, edges), **fields}


BROKEN = value("{{ 1 / 0 }}")


def orders(shop, method="POST"):
    """The orders that the shop was sent, as they arrived."""
    paths = (request.path for request in list(shop.received) if request.method == method)
    return [path.partition("?")[0].split("/")[2] for path in paths]


def by_order(shop, **answers):
    """Has the shop answer for these orders in their own way."""
    usual = shop.default

    def answer(request):
        found = answers.get(request.path.partition("?")[0].split("/")[2], usual)
        return found(request) if callable(found) else found

    def slow(request):
        shop.release.wait(60)
        return usual

    answers = {order: slow if found is SLOW else found for order, found in answers.items()}
    shop.default = answer


#: For `by_order`: succeeds once the shop is released.
SLOW = object()
