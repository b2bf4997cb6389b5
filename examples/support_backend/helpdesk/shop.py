"""Stands for the shop's own systems: its customers, their orders and its payment service."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

SETUP = [
    "CREATE TABLE IF NOT EXISTS customers (id TEXT PRIMARY KEY, name TEXT, token TEXT UNIQUE)",
    "CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer TEXT, item TEXT, cents INTEGER)",
    "CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id INTEGER, cents INTEGER)",
    "INSERT OR IGNORE INTO customers VALUES ('c1', 'Ann', 'ann-demo-token'), ('c2', 'Bob', 'bob-demo-token')",
    "INSERT OR IGNORE INTO orders VALUES (7, 'c1', 'kettle', 9000), (8, 'c2', 'toaster', 3000)",
]
REFUNDED = "(SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id)"
# One statement checks and pays, so two refunds at once cannot exceed the price. A repeated key pays nothing.
PAY = f"""
    INSERT OR IGNORE INTO refunds
    SELECT :key, orders.id, :cents FROM orders JOIN customers ON customers.id = orders.customer
    WHERE orders.id = :order AND token = :token AND :cents <= orders.cents - {REFUNDED}
"""


@dataclass
class Customer:
    id: str
    name: str
    token: str


@dataclass
class Order:
    id: int
    item: str
    cents: int
    refunded: int


@dataclass
class Shop:
    pool: AsyncEngine

    async def customer(self, token: str) -> Customer | None:
        async with self.pool.connect() as db:
            rows = await db.execute(text("SELECT * FROM customers WHERE token = :token"), {"token": token})
            row = rows.first()
            return Customer(*row) if row else None

    async def orders(self, customer_id: str) -> list[Order]:
        query = text(f"SELECT id, item, cents, {REFUNDED} FROM orders WHERE customer = :id")
        async with self.pool.connect() as db:
            return [Order(*row) for row in await db.execute(query, {"id": customer_id})]

    async def refund(self, token: str, order_id: int, cents: int, key: str) -> bool:
        """Pays if the order is this token's and has that much left. Returns whether the key has been paid."""
        async with self.pool.begin() as db:
            await db.execute(text(PAY), {"token": token, "order": order_id, "cents": cents, "key": key})
            return bool(await db.scalar(text("SELECT count(*) FROM refunds WHERE key = :key"), {"key": key}))


@asynccontextmanager
async def open_shop() -> AsyncIterator[Shop]:
    pool = create_async_engine(f"sqlite+aiosqlite:///{os.environ.get('SHOP_DB', 'shop.db')}")
    try:
        async with pool.begin() as db:
            for statement in SETUP:
                await db.execute(text(statement))
        yield Shop(pool)
    finally:
        await pool.dispose()
