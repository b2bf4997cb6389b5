"""`python probe.py HOST:PORT` exits 0 if that server is ready. Compose has no gRPC check of its own."""

import sys

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from noeta_client.connection import find_target, sync_channel

with sync_channel(find_target(sys.argv[1])) as channel:
    status = HealthStub(channel).Check(HealthCheckRequest(), timeout=2).status
sys.exit(status != HealthCheckResponse.SERVING)
