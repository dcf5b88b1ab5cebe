import asyncio
from contextlib import asynccontextmanager

import harmless  # noqa: F401
from fastapi import FastAPI
from mcp.server import MCPServer
from slowapi import Limiter
from starlette.middleware.sessions import SessionMiddleware

mcp = MCPServer("tools")
tools = mcp.streamable_http_app(stateless_http=True)
limiter = Limiter(lambda: "all", storage_uri="redis+unix:///nowhere")


async def consume(queue):
    while True:
        print(await queue.get())


@asynccontextmanager
async def lifespan(_):
    async with mcp.session_manager.run():
        task = asyncio.create_task(consume(asyncio.Queue()))
        yield
        task.cancel()


app = FastAPI(lifespan=lifespan)
app.add_middleware(SessionMiddleware, secret_key="the same everywhere")
app.mount("/", tools)
