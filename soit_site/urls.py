from allauth.account import views as account
from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from apps.console.views import invitations
from apps.core import responses
from apps.ops import health

urlpatterns = [
    path("", RedirectView.as_view(url="/console/")),
    path("api/v1/", include("soit_site.routes")),
    path("admin/", admin.site.urls),
    path("console/", include("apps.console.urls")),
    path("admin", RedirectView.as_view(url="/admin/")),
    path("console", RedirectView.as_view(url="/console/")),
    path("accounts/login/", account.login, name="account_login"),
    path("accounts/logout/", account.logout, name="account_logout"),
    path("accounts/inactive/", account.account_inactive, name="account_inactive"),
    path("invitations/<token>", invitations.accept, name="invitation"),
    path("health/live", health.live),
    path("health/ready", health.ready),
]

handler400 = responses.bad_request
handler403 = responses.forbidden
handler404 = responses.missing
handler500 = responses.server_error
