import httpx2
from fastapi.responses import JSONResponse
from fastapi_app import app

from headroom_runtime.outbound import async_client, client


@app.get("/relay")
async def relay(url: str):
    try:
        return {"status": (await async_client().get(url)).status_code}
    except httpx2.HTTPError as error:
        return JSONResponse({"error": type(error).__name__}, 502)


@app.get("/relay-on-a-thread")
def relay_on_a_thread(url: str):
    try:
        return {"status": client().get(url).status_code}
    except httpx2.HTTPError as error:
        return JSONResponse({"error": type(error).__name__}, 502)
