"""Verifying and exporting through a client, with the streams gathered."""


async def problems(client, task_id=None, **options):
    return [each async for progress in client.verify(task_id, **options) for each in progress.problems]


async def exported(client, *ids):
    return b"".join([chunk async for chunk in client.export(*ids)])
