"""The published retry policy, on a stock channel."""

import json

import grpc
import pytest
from google.protobuf import descriptor_pool

from noeta_client import Overloaded, Unavailable
from noeta_client import v1 as pb
from noeta_server.transport.serving import serve_grpc
from tests.support.servers.wire import Wire, refused
from tests.support.tools import ROOT

CONFIG = (ROOT / "proto/service_config.json").read_text()


class Flaky:
    def __init__(self, *faults):
        self.faults = list(faults)

    def __getattr__(self, other_method):
        return None

    async def ListAgents(self, request, caller):
        if self.faults:
            raise self.faults.pop(0)
        return pb.ListAgentsResponse()

    async def Create(self, request, caller):
        await self.ListAgents(request, caller)
        yield pb.CreateResponse(accepted=pb.Accepted(task_id="made"))


@pytest.fixture
async def flaky():
    service = Flaky(Overloaded("busy"), Unavailable("away"))
    async with (
        serve_grpc("127.0.0.1:0", [("noeta.v1.StoreService", service)], str) as server,
        grpc.aio.insecure_channel(server.address, [("grpc.service_config", CONFIG)]) as channel,
    ):
        yield Wire(channel, "any")


async def test_a_read_is_retried_after_either_fault(flaky):
    assert await flaky.store.ListAgents(pb.ListAgentsRequest()) == pb.ListAgentsResponse()


async def test_a_create_is_retried_only_when_it_cannot_have_been_made(flaky):
    with refused("UNAVAILABLE", "away"):
        await flaky.create()


def test_every_name_is_in_the_contract():
    for policy in json.loads(CONFIG)["methodConfig"]:
        for name in policy["name"]:
            methods = descriptor_pool.Default().FindServiceByName(name["service"]).methods_by_name
            assert "method" not in name or name["method"] in methods
