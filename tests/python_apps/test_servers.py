"""Real web servers and a real Celery worker, with the package made at import."""

import re
import signal

import pytest

from support import ROOT, wait_until
from support.manual import recipe
from support.web import assert_admits_exactly, get

WSGI = """
import os, sanitized_forks, tallis, tallis.wsgi

client = tallis.connect()
client.counter("starts").add()  # so that the workers inherit an open connection

def hello(environ, start_response):
    start_response("200 OK", [])
    return [str(os.getpid()).encode()]

app = tallis.wsgi.RateLimitMiddleware(hello, client.limiter("100/1h"))
"""

ASGI = """
import os, tallis, tallis.asgi
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

async def hello(request):
    return Response(str(os.getpid()))

app = Starlette(routes=[Route("/", hello)])
app.add_middleware(tallis.asgi.RateLimitMiddleware, limiter=tallis.aio.connect().limiter("100/1h"))
"""

SLOWAPI = """
import os, slowapi, slowapi.errors, slowapi.util, tallis.limits
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

url = "tallis+" + os.environ["TALLIS_URL"]
limiter = slowapi.Limiter(slowapi.util.get_remote_address, headers_enabled=True,
                          strategy="moving-window", storage_uri=url)

@limiter.limit("2/hour")
async def moving(request):
    return Response()

fixed_limiter = slowapi.Limiter(slowapi.util.get_remote_address, storage_uri=url)

@fixed_limiter.limit("3/hour")
async def fixed(request):
    return Response()

app = Starlette(routes=[Route("/moving", moving), Route("/fixed", fixed)])
app.state.limiter = limiter
app.add_exception_handler(slowapi.errors.RateLimitExceeded, slowapi._rate_limit_exceeded_handler)
"""


@pytest.fixture
def serve(build, server, proxy, tmp_path):
    """Starts a server, behind the proxy, on the code of `site_app`. Gives it with its port."""

    def start(code, *command):
        (tmp_path / "site_app.py").write_text(code)
        process = build.start(
            "bin/python",
            "-m",
            *command,
            "site_app:app",
            server=proxy,
            cwd=tmp_path,
            env={"HOME": tmp_path, "PYTHONPATH": ROOT / "tests/python/programs"},
        )

        def address():
            assert process.returncode is None, repr(process)
            return re.search(r"http://127\.0\.0\.1:(\d+)", process.stderr)

        return process, int(wait_until(address, "the web server")[1])

    return start


def stop(process, status=0):
    process.signal(signal.SIGTERM)
    assert "Traceback" not in process.wait(status).stderr


def test_gunicorn_with_preload_admits_exactly_its_limit(serve, server, proxy):
    process, port = serve(WSGI, "gunicorn", "--preload", "--workers=4", "--bind=127.0.0.1:0")
    wait_until(lambda: process.stderr.count("Booting worker") == 4, "the workers")
    admitted = assert_admits_exactly(port, 100, proxy)
    assert len({response.text for response in admitted}) > 1
    assert server.number("starts") == 1
    stop(process)


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_uvicorn_admits_exactly_its_limit(serve, proxy, loop):
    process, port = serve(ASGI, "uvicorn", "--port=0", f"--loop={loop}", "--lifespan=on")
    assert_admits_exactly(port, 100, proxy)
    stop(process, -signal.SIGTERM)


@pytest.mark.builds("release")
def test_slowapi(serve):
    _, port = serve(SLOWAPI, "uvicorn", "--port=0")
    assert [get(port, "/fixed").status for _ in range(4)] == [200, 200, 200, 429]
    responses = [get(port, "/moving") for _ in range(3)]
    assert [response.status for response in responses] == [200, 200, 429]
    assert [response.headers["X-RateLimit-Remaining"] for response in responses] == ["1", "0", "0"]
    assert 3400 < int(responses[2].headers["Retry-After"]) <= 3601


@pytest.mark.builds("release")
def test_the_django_recipe(python, tmp_path):
    (tmp_path / "throttle.py").write_text(recipe("python.md", "# throttle.py"))
    python("""
        import django, django.conf, django.core.management, django.http, django.test, django.urls

        django.conf.settings.configure(
            SECRET_KEY="test", ALLOWED_HOSTS=["*"], ROOT_URLCONF="__main__",
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
            INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
            SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
            MIGRATION_MODULES={"auth": None, "contenttypes": None},
            MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware",
                        "django.contrib.auth.middleware.AuthenticationMiddleware",
                        "throttle.limit_users"])
        django.setup()
        django.core.management.call_command("migrate", run_syncdb=True, verbosity=0)
        urlpatterns = [django.urls.path("", lambda request: django.http.HttpResponse())]

        from django.contrib.auth.models import User
        ada = django.test.Client()
        ada.force_login(User.objects.create(username="ada"))
        assert [ada.get("/").status_code for _ in range(101)] == [200] * 100 + [429]
        assert int(ada.get("/")["Retry-After"]) <= 60
        assert django.test.Client().get("/")["RateLimit"] == '"default";r=99;t=60'
    """)


@pytest.mark.builds("release")
def test_the_celery_recipe(build, server, python, tmp_path):
    (tmp_path / "tasks.py").write_text(recipe("python.md", "# tasks.py"))
    (tmp_path / "queue").mkdir()
    (tmp_path / "celeryconfig.py").write_text("""
broker_transport_options = {"data_folder_in": "queue", "data_folder_out": "queue"}
worker_prefetch_multiplier = 100
""")
    build.env.update(CELERY_BROKER_URL="filesystem://", CELERY_CONFIG_MODULE="celeryconfig")
    worker = build.start(
        "bin/python",
        "-m",
        "celery",
        "--app=tasks",
        "worker",
        "--concurrency=3",
        "--loglevel=info",
        "--without-gossip",
        "--without-mingle",
        "--without-heartbeat",
        server=server,
        cwd=tmp_path,
    )
    python("""
        import tasks
        with tasks.client.lock("rebuild-index") as lock:
            for _ in range(2):
                tasks.rebuild_index.delay()
            while tasks.client.lock("rebuild-index").status().waiters < 2:
                pass
        for number in range(15):
            tasks.send_mail.delay(number)
    """)

    def counts():
        return [worker.stderr.count(text) for text in ("rebuilt", "sent to", "retry: Retry in")]

    wait_until(lambda: sum(counts()) >= 17, "the tasks")
    assert counts() == [2, 10, 5]
