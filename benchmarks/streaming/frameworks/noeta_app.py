"""The agent of the framework that BENCH_FRAMEWORK names, so that the runner imports no other."""

import os

from benchmarks.streaming.frameworks import module_of
from noeta_server.frameworks import durable

agent = durable(module_of(os.environ["BENCH_FRAMEWORK"]).build())
