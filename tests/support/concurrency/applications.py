"""Django's WSGI and ASGI applications, with events for what happens to requests that ask."""

from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application

from tests.support.concurrency import stage


def wsgi():
    application = get_wsgi_application()

    def observed(environ, start_response):
        if "HTTP_X_OBSERVE" not in environ:
            return application(environ, start_response)
        stage.mark("arrived")
        try:
            return application(environ, start_response)
        finally:
            stage.mark("ended")

    return observed


def asgi():
    application = get_asgi_application()

    async def observed(scope, receive, send):
        async def observe():
            message = await receive()
            if message["type"] == "http.disconnect":
                stage.mark("disconnected")
            return message

        if b"x-observe" not in dict(scope["headers"]):
            return await application(scope, receive, send)
        stage.mark("arrived")
        try:
            return await application(scope, observe, send)
        finally:
            stage.mark("ended")

    return observed
