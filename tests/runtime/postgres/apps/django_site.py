import os

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse
from django.urls import include, path, re_path

DATABASE = {"ENGINE": "django.db.backends.postgresql", "CONN_MAX_AGE": 600}
DATABASE |= {"NAME": os.environ["PGDATABASE"]}
settings.configure(
    ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="x", DATABASES={"default": DATABASE}
)


def backend(request, **_):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return HttpResponse(cursor.fetchone()[0])


async def later(request):
    return HttpResponse()


urlpatterns = [
    path("books/<int:id>/", backend),
    path("api/", include([re_path(r"^users/(?P<pk>[^/.]+)/$", backend)])),
    path("later", later),
]
wsgi, asgi = get_wsgi_application(), get_asgi_application()
