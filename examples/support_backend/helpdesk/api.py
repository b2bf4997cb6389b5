"""The web API: customers chat, Noeta announces large refunds, and a reviewer decides them."""

import json
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from secrets import compare_digest
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.sse import EventSourceResponse
from pydantic import BaseModel, Field
from standardwebhooks import Webhook, WebhookVerificationError

from noeta_client import Client, NoetaError, Outcome

from .shop import Customer, open_shop

STATUS = {
    "INVALID_REQUEST": 422,
    "TASK_NOT_FOUND": 404,
    "REQUEST_NOT_FOUND": 404,
    "ALREADY_ANSWERED": 409,
    "REQUEST_CLOSED": 409,
    "TASK_ENDED": 409,
}
Bearer = Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
router = APIRouter()


class Message(BaseModel):
    text: str = Field(min_length=1, max_length=10_000)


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


@router.post("/chat", response_class=EventSourceResponse)
async def chat(
    request: Request,
    message: Message,
    customer: Annotated[Customer, Depends(signed_in)],
    idempotency_key: Annotated[str | None, Header()] = None,
) -> AsyncIterator[dict[str, Any]]:
    """Streams the reply. Sending the same Idempotency-Key again gets that message's reply once more."""
    noeta: Client = request.state.noeta
    try:
        task_id = await noeta.create(
            "support", dedupe_key=f"chat/{customer.id}", labels={"customer": customer.id}
        )
        async for item in noeta.ask_stream(
            task_id,
            message.text,
            context={"customer": customer.id, "name": customer.name},
            secrets={"shop_token": customer.token},
            dedupe_key=idempotency_key,
        ):
            if isinstance(item, Outcome):
                yield {"answer": item.answer, "in_review": bool(item.pending), "error": item.reason}
            else:
                yield {"text": item.text, "seq": item.seq}
    except NoetaError as error:
        # The response's status has already been sent, so the failure goes in the stream.
        yield {"answer": "", "in_review": False, "error": error.reason}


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
    return JSONResponse({"detail": str(error)}, STATUS.get(error.reason, 502))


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
