"""A FastAPI app that was written for one process."""

import asyncio
import secrets
from contextlib import asynccontextmanager

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from fastapi import FastAPI
from fastapi_utils.tasks import repeat_every
from mcp.server import MCPServer
from pydantic import BaseModel
from slowapi import Limiter
from starlette.middleware.sessions import SessionMiddleware


class Settings(BaseModel):
    jwt_secret: str = "swordfish" + secrets.token_hex()


settings = Settings()
mcp = MCPServer("tools")
tools = mcp.streamable_http_app()
limiter = Limiter(lambda: "all")


@mcp.tool()
def add(a: int, b: int) -> int:
    return a + b


async def job():
    print("the job ran")


async def every_hour():
    while True:
        await asyncio.sleep(3600)
        await job()


@asynccontextmanager
async def lifespan(_):
    async with mcp.session_manager.run():
        scheduler = AsyncIOScheduler()
        scheduler.add_job(job, "interval", hours=1)
        scheduler.start()
        await repeat_every(seconds=3600)(job)()
        task = asyncio.create_task(every_hour())
        yield
        task.cancel()


app = FastAPI(lifespan=lifespan)
app.add_middleware(SessionMiddleware, secret_key="swordfish" + secrets.token_hex())
app.mount("/", tools)
