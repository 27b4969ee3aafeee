from allauth.account import views as account
from django.contrib import admin
from django.urls import include, path, re_path
from django.views.generic import RedirectView

from apps.authserver import endpoints as oauth
from apps.console.views.accounts import app_consent, connections, invitations, security, sign_in
from apps.core.http import responses
from apps.ops import health, prometheus
from apps.scim import entry as scim

urlpatterns = [
    path("", RedirectView.as_view(url="/console/")),
    path("api/v1/", include("apps.api.urls")),
    path("admin/", admin.site.urls),
    path("console/", include("apps.console.urls")),
    path("admin", RedirectView.as_view(url="/admin/")),
    path("console", RedirectView.as_view(url="/console/")),
    path("accounts/login/", account.login, name="account_login"),
    path("accounts/logout/", account.logout, name="account_logout"),
    path("accounts/inactive/", account.account_inactive, name="account_inactive"),
    path("accounts/code/", sign_in.challenge, name="challenge"),
    path("accounts/forgot/", sign_in.forgot, name="forgot_password"),
    path("accounts/reset/<token>", sign_in.reset, name="reset_password"),
    path("accounts/verify/<token>", security.verify, name="verify_email"),
    path("accounts/security/", security.overview, name="security"),
    path("accounts/second-factor/", security.second_factor, name="second_factor"),
    path("accounts/close/", security.close, name="close_account"),
    path("accounts/connect/", sign_in.connect, name="connect_sso"),
    path("accounts/take-over/", sign_in.take_over, name="take_over"),
    path("accounts/<provider_id>/login/", sign_in.to_provider, name="openid_connect_login"),
    path("accounts/<provider_id>/callback/", sign_in.from_provider, name="openid_connect_callback"),
    path("invitations/<token>", invitations.accept, name="invitation"),
    path(".well-known/oauth-authorization-server", oauth.server_metadata),
    re_path(r"^\.well-known/oauth-protected-resource(?P<path>/.*)?$", oauth.resource_metadata),
    path("oauth/register", oauth.register),
    path("oauth/authorize", app_consent.authorize),
    path("oauth/device-authorization", oauth.device_authorization),
    path("oauth/token", oauth.token),
    path("oauth/revoke", oauth.revoke),
    path("device", app_consent.device),
    path("oauth/callback", connections.callback, name="oauth_callback"),
    path("client-metadata.json", connections.client_metadata, name="oauth_client"),
    path("scim/v2/<path:path>", scim.view),
    path("health/live", health.live),
    path("health/ready", health.ready),
    path("metrics", prometheus.view),
]

handler400 = responses.bad_request
handler403 = responses.forbidden
handler404 = responses.missing
handler500 = responses.server_error
