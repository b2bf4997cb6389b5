"""The web API: customers chat, Noeta announces large refunds, and a reviewer decides them."""

import json
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from secrets import compare_digest
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel
from standardwebhooks import Webhook, WebhookVerificationError

from noeta_client import Client, NoetaError
from noeta_client.ai_sdk import HEADERS, UIChat

from .shop import Customer, open_shop

STATUS = {
    "INVALID_REQUEST": 422,
    "TOO_LARGE": 413,
    "FORBIDDEN": 403,
    "TASK_NOT_FOUND": 404,
    "TURN_NOT_FOUND": 404,
    "DEDUPE_CONFLICT": 409,
    "REQUEST_NOT_FOUND": 404,
    "ALREADY_ANSWERED": 409,
    "REQUEST_CLOSED": 409,
    "TASK_ENDED": 409,
}
Bearer = Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
router = APIRouter()


class ChatBody(BaseModel, extra="allow"):
    """What `useChat` posts. Only the chat's id is read here."""

    id: str


class Stop(BaseModel):
    id: str


class Review(BaseModel):
    request_id: str
    decision: Literal["allow", "deny"]
    cents: int | None = None


async def signed_in(request: Request, bearer: Bearer) -> Customer:
    if customer := await request.state.shop.customer(bearer.credentials):
        return customer
    raise HTTPException(401, "Unknown customer.")


async def reviewer(request: Request, bearer: Bearer) -> None:
    if not compare_digest(bearer.credentials.encode(), request.state.reviewer_token.encode()):
        raise HTTPException(403, "Only a reviewer may do this.")


SignedIn = Annotated[Customer, Depends(signed_in)]


async def chat_of(request: Request, customer: Customer, chat_id: str) -> UIChat:
    """A customer has one chat, whose id is their own. No `may_approve` is given, so they approve nothing."""
    if chat_id != customer.id:
        raise HTTPException(404, "You have no such chat.")
    noeta: Client = request.state.noeta
    task_id = await noeta.create(
        "support", dedupe_key=f"chat/{customer.id}", labels={"customer": customer.id}
    )
    return UIChat(noeta, task_id, show_tools=["orders", "refund"], max_chars=10_000)


@router.post("/chat")
async def send(request: Request, body: ChatBody, customer: SignedIn) -> Response:
    chat = await chat_of(request, customer, body.id)
    stream = await chat.send(
        body.model_dump(),
        context={"customer": customer.id, "name": customer.name},
        secrets={"shop_token": customer.token},
    )
    return StreamingResponse(stream, headers=HEADERS)


@router.get("/chat/{chat_id}/stream")
async def resume(request: Request, chat_id: str, customer: SignedIn, reply: str = "") -> Response:
    chat = await chat_of(request, customer, chat_id)
    stream = await chat.resume(reply)
    return StreamingResponse(stream, headers=HEADERS) if stream else Response(status_code=204)


@router.post("/chat/{chat_id}/stop", status_code=204)
async def stop(request: Request, chat_id: str, message: Stop, customer: SignedIn) -> None:
    chat = await chat_of(request, customer, chat_id)
    await chat.stop(message.id)


@router.get("/chat/{chat_id}")
async def history(request: Request, chat_id: str, customer: SignedIn) -> list[dict[str, Any]]:
    chat = await chat_of(request, customer, chat_id)
    return await chat.history()


@router.post("/webhook", status_code=204)
async def webhook(request: Request) -> None:
    try:
        message = request.state.webhook.verify(await request.body(), dict(request.headers))
    except (WebhookVerificationError, ValueError):
        raise HTTPException(400, "The signature is wrong.") from None
    if message["type"] == "request.opened":
        request.state.announce(message["data"])


@router.get("/reviews", dependencies=[Depends(reviewer)])
async def reviews(request: Request) -> list[dict[str, Any]]:
    """Noeta keeps the open requests, so this list is right even if an announcement is late or repeated."""
    return [
        {
            "task_id": each.task_id,
            "request_id": each.request_id,
            "prompt": each.prompt,
            "refund": json.loads(each.input_json),
        }
        for each in await request.state.noeta.pending()
        if each.tool == "refund"
    ]


@router.post("/reviews/{task_id}", status_code=204, dependencies=[Depends(reviewer)])
async def decide(request: Request, task_id: str, review: Review) -> None:
    edit = None if review.cents is None else {"cents": review.cents}
    await request.state.noeta.answer(task_id, review.request_id, review.decision, arguments=edit)


async def refused(request: Request, error: NoetaError) -> JSONResponse:
    if error.reason in STATUS:
        return JSONResponse({"detail": str(error)}, STATUS[error.reason])
    # The rest are not the caller's fault, and may name the store's address.
    logging.error("Noeta refused %s: %s", request.url.path, error)
    return JSONResponse({"detail": "Support is not available just now."}, 502)


def log_review(data: dict[str, Any]) -> None:
    """Stands for a message to the reviewers' channel."""
    logging.warning("Review task %s, request %s: %s", data["task_id"], data["request_id"], data["input"])


def create_app(announce: Callable[[dict[str, Any]], None] = log_review) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
        async with Client() as noeta, open_shop() as shop:
            yield {
                "noeta": noeta,
                "shop": shop,
                "announce": announce,
                "webhook": Webhook(os.environ["WEBHOOK_SECRET"]),
                "reviewer_token": os.environ["REVIEWER_TOKEN"],
            }

    app = FastAPI(title="Helpdesk", lifespan=lifespan, exception_handlers={NoetaError: refused})
    app.include_router(router)
    return app
