from celery import Celery

app = Celery("soit")
app.config_from_object("django.conf:settings", namespace="CELERY")
# Tasks are sent from request and database threads, which see only the default app.
app.set_default()
