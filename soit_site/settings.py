"""Django's settings, derived from the SOIT_* variables of docs/reference/configuration.md."""

import gc
import sys
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url
import django_stubs_ext
from django.core.exceptions import ImproperlyConfigured

from apps.core.db.outages import is_not_an_outage
from apps.core.limits import MAX_BODY_BYTES
from apps.portal.theme import UNFOLD as UNFOLD
from soit_site import celery as celery
from soit_site import environment as env
from soit_site import production

django_stubs_ext.monkeypatch()
# At the default thresholds, garbage collection takes a tenth of the CPU time.
gc.set_threshold(50_000, 20, 20)
# While a thread computes, the event loop waits this long after each read or write. The default is 5 ms.
sys.setswitchinterval(0.0002)

SOIT_VERSION = version("soit-site")
SOIT_PRODUCTION = env.choice("SOIT_ENV", "development", "production") == "production"
SOIT_DATA_DIR = env.folder("SOIT_DATA_DIR", ".soit")
SOIT_DATABASE_URL = env.url("SOIT_DATABASE_URL", "postgresql", "postgres")
SOIT_REDIS_URL = env.redis("SOIT_REDIS_URL")
SOIT_PUBLIC_URL = env.url("SOIT_PUBLIC_URL", "https", "http").rstrip("/") or "http://127.0.0.1:9200"
_keys = {
    name: env.key(name, SOIT_DATA_DIR / "keys" / file, generates=not SOIT_PRODUCTION)
    for name, file in production.KEY_FILES.items()
}
SOIT_ENCRYPTION_KEYS = env.split(_keys["SOIT_ENCRYPTION_KEYS"])
SOIT_SIGNING_KEYS = env.signing_keys("SOIT_SIGNING_KEY", _keys["SOIT_SIGNING_KEY"])
SOIT_VAULT = env.vault("SOIT_VAULT_URL")
SOIT_DEBUG = env.switch("SOIT_DEBUG", default=False)
SOIT_ADMIN_EMAIL = env.text("SOIT_ADMIN_EMAIL", "admin@example.com")
SOIT_ADMIN_PASSWORD = env.text("SOIT_ADMIN_PASSWORD")
SOIT_PRIVATE_NETWORKS = env.networks("SOIT_PRIVATE_NETWORKS", "" if SOIT_PRODUCTION else "127.0.0.0/8 ::1")
SOIT_CA_BUNDLE = env.certificates("SOIT_CA_BUNDLE")
SOIT_PROXY_URL = env.url("SOIT_PROXY_URL", "http", "https")
SOIT_NO_PROXY = env.hosts_and_ranges("SOIT_NO_PROXY")
SOIT_MACHINE_IDENTITY = env.tenants_and_hosts("SOIT_MACHINE_IDENTITY")
SOIT_LEASE_SECONDS = env.integer("SOIT_LEASE_SECONDS", 30, least=30 if SOIT_PRODUCTION else 2)
SOIT_APPROVAL_HOLD_SECONDS = env.integer("SOIT_APPROVAL_HOLD_SECONDS", 300, least=0)
SOIT_SHUTDOWN_SECONDS = env.integer("SOIT_SHUTDOWN_SECONDS", 150, least=1)
SOIT_KEEP_ALIVE_SECONDS = env.integer("SOIT_KEEP_ALIVE_SECONDS", 620, least=1)
SOIT_MAX_REQUESTS = env.integer("SOIT_MAX_REQUESTS", 8000, least=8)
SOIT_MAX_BODIES_MB = env.integer("SOIT_MAX_BODIES_MB", 512, least=128)
SOIT_ACCESS_TOKEN_MINUTES = env.integer("SOIT_ACCESS_TOKEN_MINUTES", 30, least=1)
SOIT_SESSION_DAYS = env.integer("SOIT_SESSION_DAYS", 14, least=1)
SOIT_MAIL = env.mail("SOIT_EMAIL_URL")
SOIT_TRUSTED_PROXIES = env.networks("SOIT_TRUSTED_PROXIES", "")
SOIT_PLUGIN_KEYS = env.public_keys("SOIT_PLUGIN_KEYS")
SOIT_PLUGIN_SIGNATURES = env.switch(
    "SOIT_PLUGIN_SIGNATURES", default=SOIT_PRODUCTION or bool(SOIT_PLUGIN_KEYS)
)
SOIT_ALLOWED_ORIGINS = env.origins("SOIT_ALLOWED_ORIGINS")
SOIT_VECTOR_URL = env.url_or_off("SOIT_VECTOR_URL", "http", "https")
SOIT_MODELS_DIR = Path(env.text("SOIT_MODELS_DIR") or SOIT_DATA_DIR / "models").absolute()
SOIT_PARSE_SECONDS = env.integer("SOIT_PARSE_SECONDS", 600, least=1)
SOIT_PARSE_MEMORY_MB = env.integer("SOIT_PARSE_MEMORY_MB", 2048, least=64)
SOIT_OTLP_URL = env.url_or_off("SOIT_OTLP_URL", "http", "https").rstrip("/")
SOIT_METRICS_TOKEN = env.text("SOIT_METRICS_TOKEN")
SOIT_LOG_FORMAT = env.choice(
    "SOIT_LOG_FORMAT", *(("json", "plain") if SOIT_PRODUCTION else ("plain", "json"))
)
SOIT_OIDC = env.identity_provider("SOIT_OIDC_ISSUER")

SECRET_KEY = _keys["SOIT_SECRET_KEY"]
# Even under SOIT_DEBUG. Django's debug pages print local variables, and those can hold secrets.
DEBUG = False

_public = urlsplit(SOIT_PUBLIC_URL)
_public_host = _public.netloc.removesuffix(f":{_public.port}")
ALLOWED_HOSTS = [_public_host, "localhost", "127.0.0.1", "[::1]"]
if _public_host in ("0.0.0.0", "[::]") and not SOIT_PRODUCTION:  # noqa: S104
    ALLOWED_HOSTS = ["*"]
CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"]
SESSION_ENGINE = "apps.accounts.cookies"
SESSION_COOKIE_NAME = "soit_session"
SESSION_COOKIE_AGE = SOIT_SESSION_DAYS * 86400
CSRF_COOKIE_NAME = "soit_csrf"
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "apps.core.http.responses.stale_form"
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _public.scheme == "https"
# A client that lies about the scheme harms only itself.
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
SECURE_SSL_REDIRECT = SOIT_PRODUCTION and _public.scheme == "https"
SECURE_SSL_HOST = _public.netloc
SECURE_REDIRECT_EXEMPT = [r"^health/", r"^metrics$"]
SECURE_HSTS_SECONDS = 365 * 86400 if SECURE_SSL_REDIRECT else 0
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = SECURE_SSL_REDIRECT
DATA_UPLOAD_MAX_MEMORY_SIZE = MAX_BODY_BYTES
FILE_UPLOAD_HANDLERS = ["apps.core.http.uploads.EncryptedUploadHandler"]

INSTALLED_APPS = [
    "unfold.apps.BasicAppConfig",
    "apps.portal.apps.PortalConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.forms",
    "allauth",
    "allauth.account",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "guardian",
    "rest_framework",
    "drf_spectacular",
    "apps.core",
    "apps.audit",
    "apps.outbox",
    "apps.accounts",
    "apps.tenancy",
    "apps.authserver",
    "apps.secrets",
    "apps.egress",
    "apps.ledger",
    "apps.policy",
    "apps.approvals",
    "apps.llm",
    "apps.tools",
    "apps.knowledge",
    "apps.agents",
    "apps.workflows",
    "apps.schedules",
    "apps.history",
    "apps.evals",
    "apps.observe",
    "apps.notifications",
    "apps.oversight",
    "apps.gateway",
    "apps.console",
]

MIDDLEWARE = [
    "apps.core.http.middleware.screen_requests",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "apps.tenancy.submissions.submit_once",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "apps.console.time_zone.use_readers_zone",
    "apps.tenancy.pages.scope_pages",
    "apps.console.middleware.frame_errors",
    "apps.console.middleware.report_consequences",
    "apps.console.user_pages.close_other_pages",
]

ROOT_URLCONF = "soit_site.urls"
TIME_ZONE = "UTC"
USE_I18N = False
FORMAT_MODULE_PATH = "soit_site.formats"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# A wheel holds templates/ and static/ inside this package; a checkout holds them beside it.
_package = Path(__file__).resolve().parent
_assets = _package if (_package / "templates").is_dir() else _package.parent

TEMPLATES: list[dict[str, Any]] = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_assets / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "apps.tenancy.pages.page_context",
            ]
        },
    }
]

if SOIT_DEBUG:
    _loaders = [f"django.template.loaders.{name}.Loader" for name in ("filesystem", "app_directories")]
    TEMPLATES[0]["APP_DIRS"], TEMPLATES[0]["OPTIONS"]["loaders"] = False, _loaders

FORM_RENDERER = "django.forms.renderers.TemplatesSetting"

STATIC_URL = "/static/"
STATICFILES_DIRS = [_assets / "static"]
WHITENOISE_USE_FINDERS = True
WHITENOISE_AUTOREFRESH = SOIT_DEBUG
# WhiteNoise's responses are synchronous. The files are small, so buffering them is harmless.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")

STORAGES = {
    "default": env.storage("SOIT_STORAGE_URL", SOIT_DATA_DIR / "artifacts"),
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}

DATABASES: dict[str, Any]
if SOIT_DATABASE_URL:
    DATABASES = {"default": {**dj_database_url.parse(SOIT_DATABASE_URL), "ENGINE": "apps.core.db.postgres"}}
    _given = DATABASES["default"].get("OPTIONS", {})
    DATABASES["default"]["OPTIONS"] = {
        "connect_timeout": 2,
        # These four end a query whose server has vanished without closing the connection.
        "keepalives_idle": 5,
        "keepalives_interval": 1,
        "keepalives_count": 5,
        "tcp_user_timeout": 10_000,
        **_given,
        "pool": {"min_size": 1, "max_size": 10, "timeout": 10},
    }
else:
    DATABASES = {
        "default": {
            "ENGINE": "apps.core.db.sqlite",
            "NAME": SOIT_DATA_DIR / "soit.sqlite3",
            "OPTIONS": {
                "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON",
                "transaction_mode": "IMMEDIATE",
                "timeout": 20,
            },
        }
    }

CHANNEL_LAYERS: dict[str, Any] = {
    "default": {"BACKEND": "channels.layers.InMemoryChannelLayer", "CONFIG": {"capacity": 1000}}
}
if SOIT_REDIS_URL:
    CHANNEL_LAYERS["default"] = {
        "BACKEND": "channels_redis.core.RedisChannelLayer",
        # The layer blocks on Redis for 5 s at a time, which is also redis-py's default timeout.
        "CONFIG": {"hosts": [{"address": SOIT_REDIS_URL, "socket_timeout": 15}], "capacity": 1000},
    }

CELERY_BROKER_URL = SOIT_REDIS_URL or "memory://embedded"
CELERY_BROKER_TRANSPORT_OPTIONS = (
    {"socket_connect_timeout": 2, "socket_timeout": 5, "ack_emulation": False}
    if SOIT_REDIS_URL
    else {"polling_interval": 0.01}
)
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
# A message only wakes a worker, and the clock repeats any that is lost.
CELERY_TASK_PUBLISH_RETRY = False
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = [
    "allauth.account.auth_backends.AuthenticationBackend",
    "guardian.backends.ObjectPermissionBackend",
]
# guardian makes no anonymous user, and leaves the user and group classes alone.
ANONYMOUS_USER_NAME = None
GUARDIAN_MONKEY_PATCH_USER = GUARDIAN_MONKEY_PATCH_GROUP = False
PASSWORD_HASHERS = ["apps.accounts.hashing.Hasher"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "/console/"
ACCOUNT_ADAPTER = "apps.accounts.browser.AccountAdapter"
ACCOUNT_LOGIN_METHODS = {"email"}
ACCOUNT_SIGNUP_FIELDS = ["email*", "password1*"]
ACCOUNT_USER_MODEL_USERNAME_FIELD = None
ACCOUNT_EMAIL_VERIFICATION = "none"
# allauth's limits are per process and miss the API. The accounts app throttles every entry point.
ACCOUNT_RATE_LIMITS = False
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_LOGOUT_REDIRECT_URL = "account_login"
SOCIALACCOUNT_ADAPTER = "apps.console.identity_provider.Adapter"
# A form could not be redirected to the provider under the content security policy.
SOCIALACCOUNT_LOGIN_ON_GET = True

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["apps.tenancy.authentication.TokenOrCookie"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["apps.core.drf.rest.BoundedJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "apps.core.drf.rest.FirstChoice",
    "DEFAULT_PAGINATION_CLASS": "apps.core.drf.pagination.NewestFirst",
    "DEFAULT_SCHEMA_CLASS": "apps.core.drf.openapi.Schema",
    "DEFAULT_METADATA_CLASS": None,
    "EXCEPTION_HANDLER": "apps.core.drf.rest.handle_exception",
    # Escaping is the only way to carry a lone surrogate in a reply.
    "UNICODE_JSON": False,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "SOIT",
    "DESCRIPTION": "Governed, recorded and priced calls to models and tools.",
    "VERSION": SOIT_VERSION,
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "COMPONENT_SPLIT_REQUEST": True,
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_AUTHENTICATION": [],
    "POSTPROCESSING_HOOKS": ["drf_spectacular.hooks.postprocess_schema_enum_id_removal"],
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"},
        "json": {"()": "apps.core.telemetry.logs.JsonFormatter"},
    },
    "filters": {"outages": {"()": "django.utils.log.CallbackFilter", "callback": is_not_an_outage}},
    "handlers": {
        "stderr": {"class": "logging.StreamHandler", "formatter": SOIT_LOG_FORMAT, "filters": ["outages"]}
    },
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "apps": {"level": "INFO"},
        "soit.activity": {"level": "INFO" if SOIT_LOG_FORMAT == "json" or SOIT_DEBUG else "WARNING"},
        "django": {"handlers": [], "level": "ERROR"},
        "psycopg.pool": {"level": "ERROR"},
    },
}

if env.faults:
    raise ImproperlyConfigured(production.refusal({**production.faults(sys.modules[__name__]), **env.faults}))
