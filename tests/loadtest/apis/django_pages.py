"""Django's own login, and a route that takes any path, as a content system has."""

import os

from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path, re_path

FORM = '<form method="post">{% csrf_token %}{{ form }}</form>'
LOADER = ("django.template.loaders.locmem.Loader", {"registration/login.html": FORM})
DATABASE = {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{os.environ['FOLDER']}/site.db"}
settings.configure(
    ROOT_URLCONF=__name__,
    SECRET_KEY="x",
    ALLOWED_HOSTS=[os.environ.get("ALLOWED_HOSTS", "*")],
    SECURE_SSL_REDIRECT="SECURE_SSL_REDIRECT" in os.environ,
    DATABASES={"default": DATABASE},
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    SESSION_ENGINE="django.contrib.sessions.backends.cache",
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {"loaders": [LOADER]},
        }
    ],
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
)
app = get_wsgi_application()


def page(request, name="about/team/"):
    return HttpResponse(status=200 if name in ("", "about/team/") else 404)


def routes():
    from django.contrib.auth import decorators, models, views

    call_command("migrate", verbosity=0)
    if not models.User.objects.exists():
        models.User.objects.create_user("ann", password=os.environ.get("HEADROOM_PASSWORD"))
    return [
        path("accounts/login/", views.LoginView.as_view()),
        path("private/", decorators.login_required(page)),
        re_path(r"^media/(?P<name>.+)$", page),
        re_path(r"^((?:[\w\-]+/)*)$", page),
    ]


urlpatterns = routes()
