"""A Django site that keeps in memory what its workers would have to share."""

from django.conf import settings
from django.core.management.utils import get_random_secret_key
from django.core.wsgi import get_wsgi_application

settings.configure(
    SECRET_KEY=get_random_secret_key(),
    ROOT_URLCONF=__name__,
    SESSION_ENGINE="django.contrib.sessions.backends.cache",
    CHANNEL_LAYERS={"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}},
)
app = get_wsgi_application()

import django_ratelimit.core  # noqa: E402, F401

urlpatterns = []
