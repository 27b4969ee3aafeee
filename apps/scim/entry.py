"""The one view under /scim/v2."""

from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt


@csrf_exempt
def view(request: HttpRequest, path: str) -> HttpResponse:
    # Building the library's models takes a third of a second, which most processes need never spend.
    from apps.scim import routes

    return routes.answer(request, path)
