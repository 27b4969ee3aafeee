"""Random workflows, and a simple interpreter for them: no ledger, and one node at a time.

Every value is a text that spells out how it came about, so a node that saw the wrong thing shows.
"""

from tests.support.graphs import BROKEN, approval, child, condition, foreach, graph, refund, value

INNER = graph({"pay": refund("{{ input.order }}"), "tell": value("{{ input.order }}!")}, "pay>tell")


class Failed(Exception):
    pass


def random_graph(luck, depth=0):
    """Each node also has a `plan`, for `interpret`."""
    nodes, edges, upstream = {}, [], {}
    for name in (
        f"n{depth}{number}" for number in range(luck.randint(2, 4) if depth else luck.randint(5, 9))
    ):
        sources = luck.sample(list(nodes), min(len(nodes), luck.choice([0, 1, 1, 2, 2, 3])))
        upstream[name] = sorted({*sources, *(one for source in sources for one in upstream[source])})
        for source in sources:
            plan = nodes[source]["plan"]
            whens = ["true", "false"] if plan["kind"] in ("condition", "approval") else ["", "", "", "error"]
            edges.append(
                f"{source}-{'error' if plan['fails'] and luck.random() < 0.85 else luck.choice(whens)}>{name}"
            )
        nodes[name] = _random_node(luck, name, upstream[name], depth)
    built = graph(nodes, " ".join(edges))
    return {
        **built,
        "output": {name: f"{{{{ {_told(name, nodes[name]['plan']['kind'])} }}}}" for name in nodes},
    }


def _told(name, kind):
    return f"nodes.{name}.output" if kind in ("transform", "foreach", "child") else f"nodes.{name}.status"


def _random_node(luck, name, upstream, depth):
    kinds = ["write"] * 4 + ["read", "transform", "transform", "condition", "condition", "child", "approval"]
    kind, fails = luck.choice(kinds + ["foreach"] * 2 * (depth < 2)), luck.random() < 0.12
    reads = luck.sample(upstream, min(len(upstream), 2))
    plan = {"kind": kind, "fails": fails and kind not in ("condition", "foreach"), "reads": reads}
    label = f"{'bad' * fails}{name}{'{{ item }}' * bool(depth)}"
    label += "".join(f"_{{{{ nodes.{one}.status }}}}" for one in reads)
    if kind == "foreach":
        plan["count"] = luck.randint(0, 3)
        items = [f"{name}i{number}{'{{ item }}' * bool(depth)}" for number in range(plan["count"])]
        # What an item had done before it failed depends on timing, unless only its last node can fail it.
        body = random_graph(luck, depth + 1)
        if may_fail(body):
            body["edges"] += [
                {"from": one["id"], "to": body["nodes"][-1]["id"], "when": "error"}
                for one in body["nodes"][:-1]
                if not any(
                    edge["from"] == one["id"] and edge.get("when") == "error" for edge in body["edges"]
                )
            ]
            last = body["nodes"][-1]["id"]
            body["edges"] += [
                {"from": one["id"], "to": last}
                for one in body["nodes"][:-1]
                if not any((edge["from"], edge["to"]) == (one["id"], last) for edge in body["edges"])
            ]
        node = {**foreach(items, {}, concurrency=luck.randint(1, 3), on_error="continue"), **body}
    else:
        node = {
            "write": refund(label),
            "read": refund(label, tool="lookup"),
            "transform": BROKEN if fails else value(label),
            "condition": condition(f"nodes.{reads[0]}.status == 'succeeded'" if reads else "true"),
            "child": child("inner", order=label),
            "approval": approval(label),
        }[kind]
    return {**node, "plan": plan}


def may_fail(built):
    return any(node["plan"]["fails"] for node in built["nodes"])


def without_plans(built):
    nodes = [{name: part for name, part in node.items() if name != "plan"} for node in built["nodes"]]
    return {**built, "nodes": [without_plans(node) if "nodes" in node else node for node in nodes]}


def interpret(built, writes, item=""):
    """Returns the output, and adds to `writes`. It goes on past a failure, to find every possible write."""
    status, output, verdict, failed = {}, {}, {}, []
    for node in built["nodes"]:
        name, plan = node["id"], node["plan"]
        incoming = [edge for edge in built["edges"] if edge["to"] == name]
        if any(edge["from"] in failed or edge["from"] not in status for edge in incoming):
            continue
        if incoming and not any(_is_live(edge, status, verdict) for edge in incoming):
            status[name], output[name] = "skipped", None
            continue
        label = f"{'bad' * plan['fails']}{name}{item}" + "".join(f"_{status[one]}" for one in plan["reads"])
        writes += [label] * (plan["kind"] in ("write", "child"))
        status[name], output[name] = "failed" if plan["fails"] else "succeeded", None
        if plan["kind"] == "approval":
            verdict[name] = not plan["fails"]
        elif plan["kind"] == "condition":
            verdict[name] = not plan["reads"] or status[plan["reads"][0]] == "succeeded"
        elif plan["kind"] == "foreach":
            output[name] = [_item(node, writes, f"{name}i{number}{item}") for number in range(plan["count"])]
        elif not plan["fails"]:
            output[name] = label + "!" * (plan["kind"] == "child")
        outgoing = [edge for edge in built["edges"] if edge["from"] == name]
        if plan["fails"] and not any(_is_live(edge, status, verdict) for edge in outgoing):
            failed.append(name)
    if failed:
        raise Failed(*failed)
    return {name: (output if ".output" in told else status)[name] for name, told in built["output"].items()}


def _item(node, writes, item):
    try:
        return interpret(node, writes, item)
    except Failed:
        return "failed"


def _is_live(edge, status, verdict):
    source, when = edge["from"], edge.get("when")
    if when is None or when == "error":
        return status[source] == ("failed" if when else "succeeded")
    return verdict.get(source) is when
