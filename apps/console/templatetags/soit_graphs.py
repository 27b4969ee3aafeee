"""The data that the scripts draw a workflow's graph from."""

from django import template
from django.utils.html import json_script
from django.utils.safestring import SafeString

from apps.console.presenters.run_drawing import drawing_of
from apps.console.presenters.run_graph import RunGraph
from apps.observe.runs.details import ShownRun
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action
from apps.workflows.editor_forms import describe_kinds

register = template.Library()


@register.simple_tag
def node_kinds() -> SafeString:
    return json_script(describe_kinds(), "node-kinds")


@register.simple_tag
def run_drawing(graph: RunGraph, shown: ShownRun, actor: Actor) -> SafeString:
    return json_script(drawing_of(graph, shown, may_read_definition=actor.can(Action.READ)))
