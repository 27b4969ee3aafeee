"""A filter that puts a difference between two policies into words."""

from django import template

from apps.console.presenters import changes

register = template.Library()
register.filter("described", changes.describe)
