"""Runs the audit at two every night. Running this again replaces the schedule."""

import asyncio

from noeta_client import Client


async def schedule(client: Client, tokens: int = 2_000_000) -> None:
    config = {"budget": {"tokens": tokens}, "unattended": True}
    await client.put_schedule("nightly-audit", "0 2 * * *", "audit", "Nightly audit", config=config)


async def main() -> None:
    async with Client() as client:
        await schedule(client)


if __name__ == "__main__":
    asyncio.run(main())
