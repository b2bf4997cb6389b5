import random

import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_server.store import Caller
from tests.support.stores import ME, ended

DATA = random.Random(0).randbytes(2 * MIB + 5)


@pytest.mark.parametrize(
    ("offset", "length"), [(0, None), (MIB - 2, 4), (MIB, MIB), (5, 0), (2 * MIB, 99), (9 * MIB, None)]
)
async def test_any_range_of_a_blob_reads_back(store, offset, length):
    blob = await store.put_blob(ME, DATA)
    assert await store.put_blob(ME, DATA) == blob
    request = pb.GetBlobRequest(blob_id=blob.blob_id, offset=offset, length=length)
    chunks = [each async for each in store.get_blob(ME, request)]
    assert b"".join(each.chunk for each in chunks) == DATA[offset:][:length]
    assert {each.size for each in chunks} == {len(DATA)}


async def test_an_image_must_name_a_blob_of_its_own_namespace(store, user):
    task_id = await user.create()
    blob = await store.put_blob(Caller("admin", "other"), b"png")
    image = {"message": {"content": [{"image": {"blob_id": blob.blob_id}}]}}
    with pytest.raises(errors.BlobNotFound):
        await user.post(task_id, message=image)
    await store.put_blob(ME, b"png", task_id)
    assert (await user.post(task_id, message=image)).inbox_seq == 2


async def test_a_snapshot_is_fenced_replaced_and_dropped_at_the_end(store, user, worker):
    task_id = await user.create()
    old = await worker.one()

    async def put(held, version):
        await store.put_snapshot(ME, pb.PutSnapshotRequest(lease=held.lease, version=version, seq=1), b"s")

    async def get(version):
        return await store.get_snapshot(ME, pb.GetSnapshotRequest(task_id=task_id, version=version))

    await put(old, "v1")
    await worker.release(old)
    new = await worker.one()
    with pytest.raises(errors.ClaimLost):
        await put(old, "v1")
    await put(new, "v2")
    assert [await get("v1"), await get("v2")] == [None, (1, b"s")]
    await new.append(ended())
    assert await get("v2") is None
    await put(new, "v2")
    assert await get("v2") is None
