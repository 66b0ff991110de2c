"""A bare aiohttp server that returns each request's body: python -m benchmarks.serving.echo PORT"""

import sys

from aiohttp import web

from evenhand.agents.role_process import new_event_loop


async def echo(request: web.Request) -> web.Response:
    return web.Response(body=await request.read(), content_type="application/json")


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.post("/v1/decide", echo)])
    port, loop = int(sys.argv[1]), new_event_loop()
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None, loop=loop)
